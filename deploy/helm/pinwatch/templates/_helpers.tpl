{{/*
Objects in the release's namespace are all named pinwatch. Two releases in one
namespace would share a ledger and a Lease, and fixed names make Helm refuse the second.
*/}}

{{- define "pinwatch.labels" -}}
app.kubernetes.io/name: pinwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
{{- end }}

{{- define "pinwatch.selector" -}}
app.kubernetes.io/name: pinwatch
app.kubernetes.io/component: daemon
{{- end }}

{{- define "pinwatch.image" -}}
{{- $repository := required "image.repository is not set. No image is published: push one with make image PUSH=REGISTRY/pinwatch:TAG, and pass --set image.repository=…" .Values.image.repository }}
{{- if .Values.image.digest }}{{ $repository }}@{{ .Values.image.digest }}
{{- else }}{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/*
Not empty if the confining policy is installed. Only an explicit false turns it off.
With no cluster to ask, Helm lists no kinds, and the Kubernetes version decides.
*/}}
{{- define "pinwatch.confined" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- $served := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- if $apis.Has "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration" }}{{ $served = false }}{{ end }}
{{- if $apis.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}{{ $served = true }}{{ end }}
{{- if and $served (ne (toString (.Values.rbac).confine) "false") }}true{{ end }}
{{- end }}

{{/* The daemon's configuration file. */}}
{{- define "pinwatch.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $_ := set $config "listen" (printf ":%d" (int .Values.port)) }}
{{- $_ := set $config "stateNamespace" .Release.Namespace }}
{{- $_ := set $config "guard" (dict "enabled" .Values.guard.enabled) }}
{{- if not ($config.lifeboat).enabled }}{{ $_ := unset $config "lifeboat" }}{{ end }}
{{- toYaml $config }}
{{- end }}

{{/* The Secrets behind the files that .config names, as a map from name to keys. */}}
{{- define "pinwatch.secrets" -}}
{{- $sections := list (.config.slack | default dict) }}
{{- range .config.targets }}{{ $sections = concat $sections (list . (.tls | default dict)) }}{{ end }}
{{- $secrets := dict }}
{{- range $section := $sections }}
  {{- range $key, $path := $section }}
    {{- if and (hasSuffix "File" $key) $path }}
      {{- if regexMatch "^/secrets/[a-z0-9][a-z0-9.-]*/[A-Za-z0-9._-]+$" $path }}
        {{- $name := base (dir $path) }}
        {{- $_ := set $secrets $name (append (get $secrets $name | default list) (base $path) | uniq) }}
      {{- else if not $.root.Values.extraVolumeMounts }}
        {{- fail (printf "config: nothing is mounted at the path given for %s. Write it as /secrets/<Secret>/<key>, or add extraVolumeMounts" $key) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $secrets }}
{{- end }}

{{/* The pod spec that the daemon and the hook share, up to the container's own fields. */}}
{{- define "pinwatch.pod" -}}
{{- $values := .root.Values }}
{{- $secrets := include "pinwatch.secrets" . | fromYaml -}}
serviceAccountName: pinwatch
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ toYaml (dict $field .) }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ .configMap }}
  {{- range $name, $keys := $secrets }}
  - name: secret-{{ sha256sum $name | trunc 10 }}
    secret:
      secretName: {{ quote $name }}
      items:
        {{- range $keys }}
        - key: {{ quote . }}
          path: {{ quote . }}
        {{- end }}
  {{- end }}
  {{- with $values.extraVolumes }}{{ toYaml . | nindent 2 }}{{ end }}
containers:
  - name: pinwatch
    image: {{ include "pinwatch.image" .root | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args: {{ toJson .args }}
    {{- with .env }}
    env: {{- toYaml . | nindent 6 }}
    {{- end }}
    resources: {{- toYaml $values.resources | nindent 6 }}
    securityContext: {{- toYaml $values.securityContext | nindent 6 }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - name: config
        mountPath: /etc/pinwatch
        readOnly: true
      {{- range $name, $_ := $secrets }}
      - name: secret-{{ sha256sum $name | trunc 10 }}
        mountPath: /secrets/{{ $name }}
        readOnly: true
      {{- end }}
      {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}

{{/* Not empty if the cluster serves the kind of worker controller v1.5, on which pinwatch puts finalizers. */}}
{{- define "pinwatch.oldKindServed" -}}
{{- if .Capabilities.APIVersions.Has "temporal.io/v1alpha1/TemporalWorkerDeployment" }}true{{ end }}
{{- end }}

{{/* Not empty if pinwatch takes the worker controller's deletions over. */}}
{{- define "pinwatch.takesOver" -}}
{{- $lifeboat := .Values.config.lifeboat | default dict }}
{{- if and $lifeboat.enabled (ne (toString $lifeboat.automatic) "false") }}true{{ end }}
{{- end }}
