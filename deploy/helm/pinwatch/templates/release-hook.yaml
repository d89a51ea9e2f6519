{{/*
Runs `pinwatch release` while the ServiceAccount still has the rights that are
about to go, so the hook needs none of its own.
*/}}
{{- define "pinwatch.releaseHook" }}
{{- $name := printf "pinwatch-%s" .event }}
{{- /* Without Slack, whose Secret must not be able to block an uninstall, and without the lifeboat, whose namespaces need not be among .watched. */}}
{{- $config := omit (include "pinwatch.config" .root | fromYaml) "slack" "guard" "lifeboat" }}
{{- $_ := set $config.kubernetes "namespaces" (.watched | default list) }}
{{- $env := list }}
{{- range .root.Values.extraEnv }}{{ if not (hasPrefix "SLACK_" .name) }}{{ $env = append $env . }}{{ end }}{{ end }}
{{- $args := list "release" "--config" "/etc/pinwatch/config.yaml" }}
{{- range .only }}{{ $args = concat $args (list "--k8s-namespace" .) }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" .root | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .event }}
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  config.yaml: | {{- toYaml $config | nindent 4 }}
{{- $pod := dict "root" .root "config" $config "configMap" $name "env" $env }}
{{- if eq .event "pre-delete" }}
---
# A pod that cannot start has no log, and would hold the next Job until its long deadline.
# Helm prints nothing of a failed Job but its name, so that says what to do.
apiVersion: batch/v1
kind: Job
metadata:
  name: pinwatch-image-cannot-start-rollback-or-uninstall-with-no-hooks
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" .root | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ .root.Values.releaseHook.startSeconds | default 30 }}
  template: {{- include "pinwatch.hookPod" (merge (dict "args" (list "version")) $pod) | nindent 4 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" .root | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .event }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template: {{- include "pinwatch.hookPod" (merge (dict "args" $args) $pod) | nindent 4 }}
{{- end }}

{{- define "pinwatch.hookPod" -}}
metadata:
  labels: {{- merge (dict "app.kubernetes.io/component" "release") (include "pinwatch.labels" .root | fromYaml) .root.Values.podLabels | toYaml | nindent 4 }}
  {{- with .root.Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  restartPolicy: Never
  {{- include "pinwatch.pod" . | nindent 2 }}
{{- end }}

{{- /*
Whoever applies the output of `helm template` would run the hook at once, as an ordinary Job. So it is
rendered only where Helm has a cluster: there a listing has a kind even if it is empty, and elsewhere it is nothing.
*/}}
{{- if and .Values.releaseHook.enabled (lookup "v1" "ConfigMap" .Release.Namespace "") }}
  {{- $watched := .Values.config.kubernetes.namespaces | default list }}
  {{- $enforce := eq .Values.config.teardown.mode "enforce" }}
  {{- /* With only the newer kind and no lifeboat, pinwatch holds nothing. With neither kind, an old controller may yet come. */}}
  {{- $onlyNewKind := and (.Capabilities.APIVersions.Has "temporal.io/v1alpha1/WorkerDeployment") (not (include "pinwatch.oldKindServed" .)) }}
  {{- if not $enforce }}
    {{- /* A rollback runs the hooks of the revision that it goes back to. */}}
    {{- include "pinwatch.releaseHook" (dict "root" . "event" "pre-rollback" "watched" $watched) }}
  {{- else if or (not $onlyNewKind) (.Values.config.lifeboat).enabled }}
    {{- include "pinwatch.releaseHook" (dict "root" . "event" "pre-delete" "watched" $watched) }}
  {{- end }}

  {{- $running := dict }}
  {{- if .Release.IsUpgrade }}
    {{- $running = lookup "v1" "ConfigMap" .Release.Namespace "pinwatch" | dig "data" "config.yaml" "" | fromYaml }}
  {{- end }}
  {{- if eq (dig "teardown" "mode" "" $running) "enforce" }}
    {{- $before := dig "kubernetes" "namespaces" list $running }}
    {{- $dropped := list }}
    {{- range $before }}{{ if and $watched (not (has . $watched)) }}{{ $dropped = append $dropped . }}{{ end }}{{ end }}
    {{- if or (not $enforce) (and $watched (not $before)) }}
      {{- include "pinwatch.releaseHook" (dict "root" . "event" "pre-upgrade" "watched" $before) }}
    {{- else if $dropped }}
      {{- include "pinwatch.releaseHook" (dict "root" . "event" "pre-upgrade" "watched" $before "only" $dropped) }}
    {{- end }}
  {{- end }}
{{- end }}
