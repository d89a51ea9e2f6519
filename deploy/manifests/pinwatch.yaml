---
# Source: pinwatch/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: pinwatch
      app.kubernetes.io/component: daemon

---
# Source: pinwatch/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
---
# Source: pinwatch/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    guard:
      enabled: false
    kubernetes:
      keepPodTemplates: true
      namespaces: []
      readSecrets: true
    leaderElection: true
    listen: :8080
    stateNamespace: pinwatch
    teardown:
      mode: enforce

---
# Source: pinwatch/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pinwatch:pinwatch
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [temporal.io]
    resources: [temporalworkerdeployments, workerdeployments, temporalconnections, connections, clusterconnections]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Finalizers. The newer kinds are the controller's to tear down.
  - apiGroups: [temporal.io]
    resources: [temporalworkerdeployments, temporalconnections]
    verbs: [patch]
  # The credentials that a Connection names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Whether all that a lost build's pods need still exists, before an alert advises reviving it.
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, persistentvolumeclaims]
    verbs: [get]
  # Why a build's pods do not run, for its alert.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Workers' Deployments: whether they were orphaned, and their pod templates.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
---
# Source: pinwatch/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pinwatch:pinwatch
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pinwatch:pinwatch
subjects:
  - kind: ServiceAccount
    name: pinwatch
    namespace: "pinwatch"

---
# Source: pinwatch/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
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
  # Pod templates, for rescue revive.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
---
# Source: pinwatch/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pinwatch
subjects:
  - kind: ServiceAccount
    name: pinwatch
    namespace: "pinwatch"
---
# Source: pinwatch/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/component: daemon
  ports:
    - name: http
      port: 8080
      targetPort: http

---
# Source: pinwatch/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pinwatch
  namespace: "pinwatch"
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: pinwatch
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/component: daemon
        app.kubernetes.io/instance: pinwatch
        app.kubernetes.io/name: pinwatch
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/config: "e39ae8f38bdaee5c1398bbcace9699c2d88b1a54164d024ea55c05fa18eafc1f"
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pinwatch
              app.kubernetes.io/component: daemon
      serviceAccountName: pinwatch
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: config
          configMap:
            name: pinwatch
      containers:
        - name: pinwatch
          image: "example.com/pinwatch:0.1.0"
          imagePullPolicy: IfNotPresent
          args: ["run","--config","/etc/pinwatch/config.yaml"]
          env:
            - name: PINWATCH_CONFIG
              value: /etc/pinwatch/config.yaml
            - name: PINWATCH_POD_NAMESPACE
              value: pinwatch
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: config
              mountPath: /etc/pinwatch
              readOnly: true
          ports:
            - name: http
              containerPort: 8080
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
---
# Source: pinwatch/templates/confine.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: confine.pinwatch.pinwatch.dev
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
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
      expression: request.userInfo.username == 'system:serviceaccount:pinwatch:pinwatch'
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
          'UPDATE temporalworkerdeployments', 'UPDATE workerdeployments', 'UPDATE temporalconnections', 'UPDATE connections']
    # An existing object is judged as it was, so that pinwatch cannot label it first.
    - name: subject
      expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"
    - name: labels
      expression: variables.subject.metadata.?labels.orValue({})
    - name: ledger
      expression: >-
        variables.where == 'pinwatch' && variables.resource in ['configmaps', 'secrets'] &&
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
    - name: ownFinalizers
      expression: >-
        ['temporal.io/worker-deployment-cleanup', 'temporal.io/connection-in-use']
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
    - message: pinwatch may not have Kubernetes issue a ServiceAccount's token
      reason: Forbidden
      expression: >-
        variables.write != 'CREATE secrets' || variables.subject.?type.orValue('') != 'kubernetes.io/service-account-token'
---
# Source: pinwatch/templates/confine.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: confine.pinwatch.pinwatch.dev
  labels:
    app.kubernetes.io/name: pinwatch
    app.kubernetes.io/instance: "pinwatch"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: confine.pinwatch.pinwatch.dev
  validationActions: [Deny]
