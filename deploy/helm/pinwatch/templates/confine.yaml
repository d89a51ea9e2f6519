{{- /*
RBAC grants whole verbs: patch on a worker covers its image, and delete on Secrets
covers every one. This policy narrows them to the writes that pinwatch makes.
*/}}
{{- if include "pinwatch.confined" . }}
{{- $name := printf "confine.%s.pinwatch.dev" .Release.Namespace }}
{{- $listed := (.Values.config.lifeboat).namespaces | default .Values.config.kubernetes.namespaces | default list }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [temporal.io]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [apps]
        apiVersions: ["*"]
        resources: [deployments, deployments/*]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [secrets, configmaps, serviceaccounts, serviceaccounts/*]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # The daemon and the release hook share the account.
    - name: by-this-installation
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pinwatch'
  variables:
    - name: where
      expression: request.?namespace.orValue('')
    - name: resource
      expression: >-
        request.resource.resource + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)
    - name: write
      expression: request.operation + ' ' + variables.resource
    - name: controllers
      expression: request.resource.group == 'temporal.io'
    - name: patchesWorker
      expression: >-
        variables.controllers && variables.write in [
          'UPDATE temporalworkerdeployments', 'UPDATE workerdeployments', 'UPDATE temporalconnections', 'UPDATE connections'
          {{- if include "pinwatch.takesOver" . }}, 'UPDATE clusterconnections'{{ end }}]
    # An existing object is judged as it was, so that pinwatch cannot label it first.
    - name: subject
      expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"
    - name: labels
      expression: variables.subject.metadata.?labels.orValue({})
    - name: ledger
      expression: >-
        variables.where == '{{ .Release.Namespace }}' && variables.resource in ['configmaps', 'secrets'] &&
        'pinwatch.dev/record' in variables.labels && variables.subject.metadata.name.startsWith('pinwatch-')
    # A Scale has no labels, but shows its Deployment's selector.
    - name: lifeboat
      expression: >-
        variables.write == 'UPDATE deployments/scale'
        ? variables.subject.?status.?selector.orValue('').matches('(^|,)pinwatch[.]dev/lifeboat=')
        : 'pinwatch.dev/lifeboat' in variables.labels && (
          variables.resource == 'serviceaccounts' ||
          variables.write in ['DELETE deployments', 'DELETE secrets', 'DELETE configmaps'] ||
          variables.write == 'CREATE deployments' && ['-lifeboat', '-lifeboat-' + variables.labels['pinwatch.dev/lifeboat']].exists(
            suffix, variables.subject.metadata.name.endsWith(suffix)) ||
          variables.write == 'UPDATE deployments' && dyn(object).spec.template.spec == dyn(oldObject).spec.template.spec &&
            dyn(object).spec.template.metadata.labels == dyn(oldObject).spec.template.metadata.labels &&
            object.metadata.?labels == oldObject.metadata.?labels ||
          variables.write in ['CREATE secrets', 'CREATE configmaps'] &&
            variables.subject.metadata.name.endsWith('-lifeboat-' + variables.labels['pinwatch.dev/lifeboat']))
    {{- if include "pinwatch.takesOver" . }}
    # The worker controller's finalizer may be removed where lifeboats are on, and from a worker only once that is being deleted.
    - name: takesOver
      expression: >-
        !('temporal.io/delete-protection' in object.metadata.?finalizers.orValue([])) &&
        (variables.resource.endsWith('connections') || has(oldObject.metadata.deletionTimestamp))
        {{- with $listed }} && variables.where in {{ append . "" | uniq | toJson }}{{ end }}
    {{- end }}
    - name: ownFinalizers
      expression: >-
        ['temporal.io/worker-deployment-cleanup', 'temporal.io/connection-in-use']
        {{- if include "pinwatch.takesOver" . }} + (variables.takesOver ? ['temporal.io/delete-protection'] : []){{ end }}
    - name: usersAnnotations
      expression: "['pinwatch.dev/teardown', 'pinwatch.dev/drain-timeout', 'pinwatch.dev/lifeboat', 'pinwatch.dev/allow-delete']"
  validations:
    - message: pinwatch may change only its own finalizers and annotations on the worker controller's objects
      reason: Forbidden
      expression: >-
        !variables.controllers || variables.patchesWorker &&
        [dyn(object), dyn(oldObject)].all(one,
          one.all(field, field == 'metadata' || dyn(object)[?field] == dyn(oldObject)[?field]) &&
          one.metadata.?annotations.orValue({}).all(key,
            key.startsWith('pinwatch.dev/') && !(key in variables.usersAnnotations) ||
            object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])) &&
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        object.metadata.?finalizers.orValue([]).filter(name, !(name in variables.ownFinalizers)) ==
          oldObject.metadata.?finalizers.orValue([]).filter(name, !(name in variables.ownFinalizers))
    - message: pinwatch may write only its ledger and the objects of its lifeboats
      reason: Forbidden
      expression: variables.controllers || variables.ledger || variables.lifeboat
    - message: pinwatch runs no lifeboat in a kube-* namespace that config.lifeboat.namespaces does not list
      reason: Forbidden
      expression: >-
        variables.controllers || variables.ledger || !variables.where.startsWith('kube-')
        {{- range $listed | uniq }}{{ if hasPrefix "kube-" . }} || variables.where == '{{ . }}'{{ end }}{{ end }}
    - message: pinwatch may not have Kubernetes issue a ServiceAccount's token
      reason: Forbidden
      expression: >-
        variables.write != 'CREATE secrets' || variables.subject.?type.orValue('') != 'kubernetes.io/service-account-token'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "pinwatch.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
