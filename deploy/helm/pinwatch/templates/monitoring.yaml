{{- $labels := include "pinwatch.labels" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pinwatch
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      {{- with .Values.serviceMonitor.relabelings }}
      relabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
{{- with $runbook := .Values.config.runbookURL }}
  {{- range $rules.groups }}
    {{- range .rules }}
      {{- $section := eq .alert "PinwatchAbsent" | ternary .alert (trimPrefix "Pinwatch" .alert) }}
      {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $runbook (lower $section)) }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pinwatch-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.dashboard.labels $labels | toYaml | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  pinwatch.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
