{{- if .Values.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  # The alert rules look for job="gateway", which is this label's value.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "gateway.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials:
          name: {{ .Values.secret | quote }}
          key: GATEWAY_METRICS_KEY
{{- end }}
