image:
  # Required. A released chart has it set; in a checkout, name the one that `make image` pushed.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:…; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's configuration file; docs/configuration.md has every key. The chart
# sets listen, stateNamespace and guard itself, and grants only the rights that
# the rest needs.
#
# Credentials come from existing Secrets in the release's namespace: write a file
# as /secrets/<Secret>/<key>, and the chart mounts that key there.
config:
  # cluster: prod-eu
  # Your copy of docs/runbook.md, for the links in Slack and in the alert rules.
  # runbookURL: https://wiki.example.com/pinwatch/runbook
  leaderElection: true
  kubernetes:
    # Empty: all namespaces, with a ClusterRole. Otherwise a Role in each.
    namespaces: []
    readSecrets: true
    keepPodTemplates: true
  teardown:
    # observe: no finalizers, and no right to write to the controller's objects.
    mode: enforce
  # Runs a deleted version until its pinned runs end; see docs/lifeboat.md. Needs
  # enforce mode, readSecrets and keepPodTemplates.
  lifeboat:
    enabled: false
    # Where pinwatch gets the right to create Deployments. Empty: kubernetes.namespaces.
    # One of the two lists is required, unless rbac.lifeboatClusterWide is set.
    namespaces: []
    # automatic: true
    # replicas: 1
    # reinstallWindow: 15m
    # overdueAfter: 7d
  # targets:
  #   - address: payments.a1b2c.tmprl.cloud:7233
  #     namespaces: [payments.a1b2c]
  #     apiKeyFile: /secrets/temporal-cloud/api-key
  # slack:
  #   tokenFile: /secrets/pinwatch-slack/token
  #   channel: "#incidents"

rbac:
  # With config.kubernetes.namespaces: also a ClusterRole that only reads
  # ClusterConnections. WorkerDeployments that refer to one need it.
  clusterConnections: false
  # A ValidatingAdmissionPolicy that limits the ServiceAccount to pinwatch's own
  # finalizers, annotations, ledger and lifeboats, where the cluster has that API (1.30).
  confine: true
  # Lets the lifeboat be on with no list of namespaces, and so create Deployments in all.
  lifeboatClusterWide: false

# Warns whoever deletes a worker deployment that has open pinned runs. Needs
# Kubernetes 1.30 and enforce mode.
guard:
  enabled: false
  # Refuse the deletion, unless the object has pinwatch.dev/allow-delete: "true".
  deny: false

# The Job that removes pinwatch's finalizers before an uninstall, or before an
# upgrade takes away the right to do so. Plain `helm template` leaves it out.
releaseHook:
  enabled: true
  # An uninstall fails if the image has not started in this time.
  startSeconds: 30

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  relabelings: []
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

replicas: 2
# Serves /metrics, /healthz and /readyz.
port: 8080
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 256Mi

# For example OTEL_EXPORTER_OTLP_ENDPOINT, or HTTPS_PROXY.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
