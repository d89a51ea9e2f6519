{{- $kubernetes := .Values.config.kubernetes }}
{{- $enforce := eq .Values.config.teardown.mode "enforce" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
rules:
  # The ledger.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  # Events whose own namespace is gone.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [pinwatch]
    verbs: [get, update]
  {{- if $kubernetes.keepPodTemplates }}
  # Pod templates, for rescue revive.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pinwatch
subjects:
  - kind: ServiceAccount
    name: pinwatch
    namespace: {{ .Release.Namespace | quote }}
{{- $kind := empty $kubernetes.namespaces | ternary "ClusterRole" "Role" }}
{{- range $namespace := $kubernetes.namespaces | default (list "") | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: pinwatch:{{ $.Release.Namespace }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "pinwatch.labels" $ | nindent 4 }}
rules:
  - apiGroups: [temporal.io]
    resources: [temporalworkerdeployments, workerdeployments, temporalconnections, connections{{ if not $namespace }}, clusterconnections{{ end }}]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if $enforce }}
  # Finalizers. The newer kinds are the controller's to tear down.
  - apiGroups: [temporal.io]
    resources: [temporalworkerdeployments, temporalconnections]
    verbs: [patch]
  {{- end }}
  {{- if and (not $namespace) (include "pinwatch.takesOver" $) }}
  # The worker controller's finalizer, once a takeover has let the last user go.
  - apiGroups: [temporal.io]
    resources: [clusterconnections]
    verbs: [patch]
  {{- end }}
  {{- if $.Values.guard.enabled }}
  # The guard's annotation.
  - apiGroups: [temporal.io]
    resources: [workerdeployments]
    verbs: [patch]
  {{- end }}
  {{- if $kubernetes.readSecrets }}
  # The credentials that a Connection names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
  {{- if and $kubernetes.readSecrets $kubernetes.keepPodTemplates }}
  # Whether all that a lost build's pods need still exists, before an alert advises reviving it.
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, persistentvolumeclaims]
    verbs: [get]
  # Why a build's pods do not run, for its alert.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
  {{- if or $enforce $kubernetes.keepPodTemplates }}
  # Workers' Deployments: whether they were orphaned, and their pod templates.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list{{ if $kubernetes.keepPodTemplates }}, watch{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: pinwatch:{{ $.Release.Namespace }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "pinwatch.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: pinwatch:{{ $.Release.Namespace }}
subjects:
  - kind: ServiceAccount
    name: pinwatch
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- if and $kubernetes.namespaces (.Values.rbac).clusterConnections }}
---
# No Role can grant a cluster-scoped kind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinwatch:{{ .Release.Namespace }}:clusterconnections
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
rules:
  - apiGroups: [temporal.io]
    resources: [clusterconnections]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinwatch:{{ .Release.Namespace }}:clusterconnections
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinwatch:{{ .Release.Namespace }}:clusterconnections
subjects:
  - kind: ServiceAccount
    name: pinwatch
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- if (.Values.config.lifeboat).enabled }}
{{- $namespaces := .Values.config.lifeboat.namespaces | default $kubernetes.namespaces }}
{{- $kind := empty $namespaces | ternary "ClusterRole" "Role" }}
{{- range $namespace := $namespaces | default (list "") | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: pinwatch:{{ $.Release.Namespace }}:lifeboat
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "pinwatch.labels" $ | nindent 4 }}
rules:
  {{- if include "pinwatch.takesOver" $ }}
  # The worker controller's finalizer, which the takeover removes.
  - apiGroups: [temporal.io]
    resources: [workerdeployments, connections]
    verbs: [patch]
  {{- end }}
  # patch replaces a lifeboat's pods when their ServiceAccount has been replaced.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, delete, patch]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [update]
  # Copies of what its pods refer to.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, create, delete]
  # Whether Helm is at work on a release. Only the Secrets' metadata is asked for.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # Its pods' identity. patch takes the label off one that a reinstall has adopted.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create, delete, patch]
  # The image digests that a build ran, and why a lifeboat's workers do not start.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Whether the namespace is being deleted. A Role grants this for its own namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: pinwatch:{{ $.Release.Namespace }}:lifeboat
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "pinwatch.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: pinwatch:{{ $.Release.Namespace }}:lifeboat
subjects:
  - kind: ServiceAccount
    name: pinwatch
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
