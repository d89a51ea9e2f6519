{{- $slack := .Values.config.slack | default dict }}
{{- if and .Values.guard.enabled (eq .Values.config.teardown.mode "observe") }}
  {{- fail "guard.enabled writes an annotation, and observe mode writes nothing. Set config.teardown.mode=enforce, or turn the guard off" }}
{{- else if and .Values.guard.deny (not .Values.guard.enabled) }}
  {{- fail "guard.deny needs guard.enabled=true" }}
{{- else if and (not .Values.config.leaderElection) (gt (int .Values.replicas) 1) }}
  {{- fail "without config.leaderElection every replica would act. Set replicas=1" }}
{{- else if and $slack.tokenFile (not $slack.channel) }}
  {{- fail "config.slack.tokenFile needs config.slack.channel. Put quotes around a channel that starts with #" }}
{{- else if and $slack.tokenFile $slack.webhookURLFile }}
  {{- fail "config.slack has both tokenFile and webhookURLFile. Keep one" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "pinwatch.config" . | nindent 4 }}
