{{- $actions := list }}
{{- if .Values.guard.enabled }}{{ $actions = append $actions "Warn" }}{{ end }}
{{- if .Values.guard.deny }}{{ $actions = append $actions "Deny" }}{{ end }}
{{- range $action := $actions }}
{{- $name := printf "%s.%s.pinwatch.dev" (lower $action) $.Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "pinwatch.labels" $ | nindent 4 }}
spec:
  # A fault in the guard must never stop a deletion.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [temporal.io]
        apiVersions: ["*"]
        resources: [temporalworkerdeployments, workerdeployments]
        operations: [DELETE]
  matchConditions:
    - name: has-open-pinned-runs
      expression: oldObject.metadata.?annotations[?'pinwatch.dev/open-pinned-runs'].orValue('').matches('^[1-9][0-9]*$')
    - name: not-yet-deleted
      expression: "!has(oldObject.metadata.deletionTimestamp)"
    # The last step of a CRD migration deletes an object whose workers live on.
    - name: not-migrated
      expression: oldObject.metadata.?labels[?'temporal.io/migrated-to-wd'].orValue('') != 'true'
    {{- if eq $action "Deny" }}
    - name: not-overridden
      expression: oldObject.metadata.?annotations[?'pinwatch.dev/allow-delete'].orValue('') != 'true'
    # These would retry for ever, and the namespace or the owner would never go.
    - name: not-kubernetes-itself
      expression: >-
        !(request.userInfo.username in [
          'system:kube-controller-manager',
          'system:serviceaccount:kube-system:namespace-controller',
          'system:serviceaccount:kube-system:generic-garbage-collector'])
    {{- end }}
  variables:
    - name: risk
      expression: >-
        oldObject.metadata.namespace + '/' + oldObject.metadata.name + ' has ' +
        oldObject.metadata.annotations['pinwatch.dev/open-pinned-runs'] +
        ' open pinned workflow run(s), which its deletion can strand. '
    {{- if $.Values.guard.deny }}
    - name: override
      expression: >-
        'kubectl annotate -n ' + oldObject.metadata.namespace + ' ' + request.resource.resource + '.temporal.io ' +
        oldObject.metadata.name + ' pinwatch.dev/allow-delete=true'
    # Helm's flags for the object's release. Anyone can write the annotations, so only plain names count.
    - name: release
      expression: >-
        '-n ' + oldObject.metadata.annotations[?'meta.helm.sh/release-namespace'].orValue('') +
        ' ' + oldObject.metadata.annotations[?'meta.helm.sh/release-name'].orValue('')
    - name: byHelm
      expression: variables.release.matches('^-n [a-z0-9][a-z0-9-]{0,62} [a-z0-9][a-z0-9.-]{0,52}$')
    - name: refusal
      expression: >-
        variables.risk + 'Let them finish or move them first' + (!variables.byHelm ? '. To delete it anyway: ' + variables.override :
        ' (to delete it anyway: ' + variables.override + '). If this stopped helm uninstall, the rest of the release is deleted already. ' +
        'Restore it now: helm rollback ' + variables.release + ' $(helm get all ' + variables.release + " --template '{{ "{{.Release.Version}}" }}')")
    {{- end }}
  validations:
    {{- if eq $action "Deny" }}
    # Some distributions run the namespace controller under a name of their own.
    - expression: has(namespaceObject.metadata.deletionTimestamp)
      reason: Forbidden
      messageExpression: variables.refusal
    {{- else if $.Values.guard.deny }}
    # Helm prints a warning, but not the reason for a refusal.
    - expression: "false"
      messageExpression: >-
        variables.byHelm && oldObject.metadata.annotations[?'pinwatch.dev/allow-delete'].orValue('') != 'true' ?
        variables.refusal : variables.risk + 'Follow them with pinwatch incidents.'
    {{- else }}
    - expression: "false"
      messageExpression: variables.risk + 'Follow them with pinwatch incidents.'
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "pinwatch.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $action }}]
  {{- with $.Values.config.kubernetes.namespaces }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
  {{- end }}
{{- end }}
