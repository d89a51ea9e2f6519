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
{{- end }}
{{- $kubernetes := .Values.config.kubernetes }}
{{- /* Helm drops a key that is given no value, and its default with it. */}}
{{- if not (kindIs "slice" $kubernetes.namespaces) }}
  {{- fail "config.kubernetes.namespaces has no value. List the namespaces to watch, or write [] for all" }}
{{- end }}
{{- if (.Values.config.lifeboat).enabled }}
  {{- if eq .Values.config.teardown.mode "observe" }}
    {{- fail "a lifeboat creates Deployments, and observe mode writes nothing. Set config.teardown.mode=enforce, or config.lifeboat.enabled=false" }}
  {{- else if not $kubernetes.keepPodTemplates }}
    {{- fail "a lifeboat runs a kept pod template. Set config.kubernetes.keepPodTemplates=true, or config.lifeboat.enabled=false" }}
  {{- else if not $kubernetes.readSecrets }}
    {{- fail "a lifeboat copies the Secrets that its pods need. Set config.kubernetes.readSecrets=true, or config.lifeboat.enabled=false" }}
  {{- else if not (or .Values.config.lifeboat.namespaces $kubernetes.namespaces (.Values.rbac).lifeboatClusterWide) }}
    {{- fail "the lifeboat may create Deployments wherever it is on. List those namespaces in config.lifeboat.namespaces or config.kubernetes.namespaces, or set rbac.lifeboatClusterWide=true to grant that in every namespace" }}
  {{- else if not (kindIs "slice" .Values.config.lifeboat.namespaces) }}
    {{- fail "config.lifeboat.namespaces has no value. List the namespaces that get lifeboats, or write [] for all that are watched" }}
  {{- end }}
  {{- range .Values.config.lifeboat.namespaces }}
    {{- if and $kubernetes.namespaces (not (has . $kubernetes.namespaces)) }}
      {{- fail (printf "config.lifeboat.namespaces: %s is not watched. Add it to config.kubernetes.namespaces, or remove it here" .) }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "pinwatch.config" . | nindent 4 }}
