image:
  repository: toporoute
  tag: ""  # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

# In shadow mode nothing is changed or refused, and what would have been done is counted.
mode: route

replicas: 2
workers: 1
# Private GKE clusters let the control plane reach nodes on 443 and 10250 only.
port: 10250
# Use "::" where pods have IPv6 addresses.
host: 0.0.0.0
# Also render the namespace, with restricted Pod Security enforced. For `helm template`.
createNamespace: false

webhook:
  failurePolicy: Fail
  timeoutSeconds: 10
  # For a canary: only these namespaces. Empty means all.
  namespaces: []
  # The release's own namespace is always excluded too.
  excludedNamespaces: [kube-system]

# Never give a Job or Pod several topologies. GKE is detected without this.
oneTopology: false

# Move a gang that cannot run where it is, by deleting its pods so that their controller makes them again.
# Turning this off also takes away the right to delete pods.
rescue:
  enabled: true
  # How long a booked gang may stay unbound.
  afterSeconds: 30

# By default the webhook makes and renews its own. certs/cert-manager-values.yaml sets both of these.
certificate:
  existingSecret: ""
  injectCaFrom: ""

shutdownDelaySeconds: 10

# No CPU limit: throttling would stall every create that waits on us.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

priorityClassName: ""
nodeSelector: {}
tolerations: []

monitoring:
  # A ConfigMap with the label that Grafana's dashboard sidecar looks for.
  dashboard: false
  # Both need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  labels: {}
