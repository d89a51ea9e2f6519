apiVersion: apps/v1
kind: Deployment
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not .Values.config.leaderElection }}
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels: {{- include "pinwatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "pinwatch.selector" . | fromYaml) (include "pinwatch.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "pinwatch.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "pinwatch.selector" . | nindent 14 }}
      {{- $args := list "run" "--config" "/etc/pinwatch/config.yaml" }}
      {{- /* For the commands that kubectl exec runs. */}}
      {{- $env := list (dict "name" "PINWATCH_CONFIG" "value" "/etc/pinwatch/config.yaml") (dict "name" "PINWATCH_POD_NAMESPACE" "value" .Release.Namespace) }}
      {{- include "pinwatch.pod" (dict "root" . "config" .Values.config "configMap" "pinwatch" "args" $args "env" (concat $env (.Values.extraEnv | default list))) | nindent 6 }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pinwatch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "pinwatch.selector" . | nindent 6 }}
{{- end }}
