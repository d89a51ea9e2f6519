apiVersion: v1
kind: Secret
metadata: {name: temporal-key}
stringData: {api-key: {{ .Values.apiKey | quote }}}
---
apiVersion: temporal.io/v1alpha1
kind: TemporalConnection
metadata: {name: temporal}
spec:
  hostPort: {{ .Values.address | quote }}
  apiKeySecretRef: {name: temporal-key, key: api-key}
---
apiVersion: temporal.io/v1alpha1
kind: TemporalWorkerDeployment
metadata: {name: crawler}
spec:
  workerOptions:
    connectionRef: {name: temporal}
    temporalNamespace: {{ .Values.temporalNamespace | quote }}
  rollout: {strategy: AllAtOnce}
  sunset: {}
  template:
    spec:
      containers: [{name: worker, image: worker}]
