apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels: {{- include "gateway.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gateway.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
    spec:
      # The gateway ends by itself at most 15 seconds after its drain.
      terminationGracePeriodSeconds: {{ add (ceil .Values.drain) 20 }}
      # Kubernetes would set a GATEWAY_* variable for each service whose name starts with "gateway".
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gateway
          image: {{ required "set image to the one that you built" .Values.image | quote }}
          args:
            - serve
            - /etc/gateway/gateway.toml
            - --workers={{ .Values.workers }}
            - --drain={{ .Values.drain }}
          env:
            # Named here so that a pod without it does not start, instead of using a SQLite file of its own.
            - name: GATEWAY_STORE
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.secret | quote }}
                  key: GATEWAY_STORE
          envFrom:
            - secretRef:
                name: {{ .Values.secret | quote }}
          ports:
            - name: http
              containerPort: 8088
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # After SIGTERM the port stays open for half of the drain, up to 10 seconds. This fails sooner.
          readinessProbe:
            httpGet: {path: /readiness, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Patient, since an agent may block the event loop for a while.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/gateway, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name | quote }}
        - name: tmp
          emptyDir: {}
