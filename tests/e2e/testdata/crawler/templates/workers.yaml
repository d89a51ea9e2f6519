{{- if .Values.plain }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: crawler}
spec:
  selector: {matchLabels: {app: crawler}}
  template: {{- include "pod" . | nindent 4 }}
{{- else }}
{{- with .Values.apiKey }}
apiVersion: v1
kind: Secret
metadata: {name: temporal-key}
stringData: {api-key: {{ quote . }}}
{{- end }}
---
apiVersion: temporal.io/v1alpha1
kind: Connection
metadata: {name: temporal}
spec:
  hostPort: {{ quote .Values.address }}
  {{- if .Values.apiKey }}
  apiKeySecretRef: {name: temporal-key, key: api-key}
  tls: {serverName: {{ quote .Values.serverName }}}
  {{- end }}
---
apiVersion: temporal.io/v1alpha1
kind: WorkerDeployment
metadata:
  name: crawler
  labels: {helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version }}}
spec:
  replicas: 1
  workerOptions:
    connectionRef: {name: temporal}
    temporalNamespace: {{ quote .Values.temporalNamespace }}
  rollout:
    strategy: {{ .Values.strategy }}
    {{- if eq .Values.strategy "Progressive" }}
    steps: [{rampPercentage: 10, pauseDuration: 30s}]
    {{- end }}
  sunset: {}
  template: {{- include "pod" . | nindent 4 }}
{{- end }}
