{{- /*
Stops `helm uninstall` while deleting this release's workers would strand a workflow.
Copy it into the templates of the worker's chart. pinwatch's docs/gate.md has the rest.

pinwatchGate:
  image: registry.example.com/pinwatch:0.1.0
  address: temporal.temporal:7233
  temporalNamespace: payments
  workerDeployment: crawler              # the object's name; or deploymentName, its whole name in Temporal
  # apiKeySecretRef: {name: temporal, key: api-key}
  # mutualTLSSecretRef: {name: temporal} # tls.crt, tls.key, and ca.crt if it has one
  # caCertSecretRef: {name: temporal}    # ca.crt
  # extraArgs: [--tls-server-name=temporal.example.com]
  # imagePullSecrets: [{name: registry}]
  # podAnnotations: {sidecar.istio.io/inject: "false"}
  # enabled: false
*/}}
{{- $gate := .Values.pinwatchGate | default dict }}
{{- if ne (toString $gate.enabled) "false" }}
{{- $deployment := $gate.deploymentName }}
{{- if not $deployment }}
{{- $deployment = printf "%s/%s" .Release.Namespace (required "pinwatchGate.workerDeployment is not set" $gate.workerDeployment) }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ printf "%s-pinwatch-gate" (.Release.Name | trunc 49 | trimSuffix ".") | quote }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-delete
    # Before the chart's other hooks, which may remove something.
    helm.sh/hook-weight: "-1000"
    # A Job that failed stays, with its log, until the next try.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # A failure is the answer.
  backoffLimit: 0
  # This deletes the pod and its log, so the command's own limit comes first, and Helm's five minutes last.
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pinwatch-gate
      {{- with $gate.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      # It talks to Temporal alone.
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with $gate.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: check
          image: {{ required "pinwatchGate.image is not set" $gate.image | quote }}
          args:
            - check
            - --strict
            - {{ printf "--deployment-name=%s" $deployment | quote }}
            - {{ printf "--address=%s" (required "pinwatchGate.address is not set" $gate.address) | quote }}
            - {{ printf "--namespace=%s" (required "pinwatchGate.temporalNamespace is not set" $gate.temporalNamespace | toString) | quote }}
            - --command-timeout=2m
            {{- if $gate.mutualTLSSecretRef }}
            - --tls-cert-path=/secrets/client/tls.crt
            - --tls-key-path=/secrets/client/tls.key
            - --tls-extra-ca-path=/secrets/client/ca.crt
            {{- end }}
            {{- if $gate.caCertSecretRef }}
            - --tls-ca-path=/secrets/ca/ca.crt
            {{- end }}
            {{- range $gate.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # For the helm rollback that it prints when it fails.
            - {name: PINWATCH_HELM_RELEASE, value: {{ printf "%s/%s" .Release.Namespace .Release.Name | quote }}}
            - {name: PINWATCH_HELM_REVISION, value: {{ quote .Release.Revision }}}
            {{- with $gate.apiKeySecretRef }}
            - name: TEMPORAL_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote .name }}, key: {{ quote .key }}}
            {{- end }}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $gate.mutualTLSSecretRef }}
            - {name: client, mountPath: /secrets/client, readOnly: true}
            {{- end }}
            {{- if $gate.caCertSecretRef }}
            - {name: ca, mountPath: /secrets/ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with $gate.mutualTLSSecretRef }}
        - name: client
          projected:
            sources:
              - secret:
                  name: {{ quote .name }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              - secret:
                  name: {{ quote .name }}
                  items: [{key: ca.crt, path: ca.crt}]
                  optional: true
        {{- end }}
        {{- with $gate.caCertSecretRef }}
        - name: ca
          secret:
            secretName: {{ quote .name }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
{{- end }}
