{{- $kind := .Values.kind | default "TemporalWorkerDeployment" }}
{{- if .Values.apiKey }}
apiVersion: v1
kind: Secret
metadata: {name: temporal-key}
stringData: {api-key: {{ .Values.apiKey | quote }}}
{{- end }}
---
apiVersion: temporal.io/v1alpha1
kind: {{ $kind | replace "WorkerDeployment" "Connection" }}
metadata: {name: temporal}
spec:
  hostPort: {{ .Values.address | quote }}
  {{- if .Values.apiKey }}
  apiKeySecretRef: {name: temporal-key, key: api-key}
  {{- end }}
---
apiVersion: temporal.io/v1alpha1
kind: {{ $kind }}
metadata:
  name: crawler
  labels: {helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version }}}
spec:
  workerOptions:
    connectionRef: {name: temporal}
    temporalNamespace: {{ .Values.temporalNamespace | quote }}
  rollout: {strategy: AllAtOnce}
  sunset: {}
  template:
    spec:
      {{- if .Values.refs }}
      serviceAccountName: crawler
      volumes: [{name: settings, configMap: {name: crawler}}]
      {{- end }}
      containers:
        - name: worker
          image: worker
          {{- if .Values.refs }}
          env: [{name: DATABASE_PASSWORD, valueFrom: {secretKeyRef: {name: crawler, key: password}}}]
          volumeMounts: [{name: settings, mountPath: /etc/worker}]
          {{- end }}
