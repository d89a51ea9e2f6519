apiVersion: v1
kind: Service
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
spec:
  selector: {{- include "pinwatch.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
