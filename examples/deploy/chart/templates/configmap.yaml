apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
data:
  gateway.toml: {{ .Values.config | quote }}
