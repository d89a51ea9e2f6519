{{- define "pod" -}}
metadata:
  labels: {app: crawler}
spec:
  serviceAccountName: crawler
  imagePullSecrets: [{name: registry}]
  volumes: [{name: settings, configMap: {name: crawler}}]
  containers:
    - name: worker
      image: {{ quote .Values.image }}
      # As on a node that has never run this image.
      imagePullPolicy: Always
      volumeMounts: [{name: settings, mountPath: /etc/crawler}]
      env:
        - {name: DATABASE_PASSWORD, valueFrom: {secretKeyRef: {name: crawler, key: password}}}
        {{- if .Values.plain }}
        - {name: TEMPORAL_ADDRESS, value: {{ quote .Values.address }}}
        - {name: TEMPORAL_NAMESPACE, value: {{ quote .Values.temporalNamespace }}}
        - {name: TEMPORAL_DEPLOYMENT_NAME, value: {{ .Release.Namespace }}/crawler}
        - {name: TEMPORAL_WORKER_BUILD_ID, value: plain}
        {{- end }}
{{- end }}
