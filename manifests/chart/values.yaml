image:
  repository: toporoute
  tag: ""  # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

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

# Both need the Prometheus Operator's CRDs.
monitoring:
  serviceMonitor: false
  prometheusRule: false
  labels: {}
