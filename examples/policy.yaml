# In force in each namespace labelled toporoute.dev/policy=research.
apiVersion: toporoute.dev/v1alpha1
kind: RoutingPolicy
metadata:
  name: research
spec:
  action: Enforce
  defaults:
    topology: "*"
    nodeConstraints: cloud.google.com/gke-spot=true|~
  rules:
    allowedAccelerators: [tpu-v6e-slice]
    allowedTopologies: [2x2, 2x4, 4x4]
    maxChips: 64
    maxOversize: 4
    excludeNodePools: [default-pool]
