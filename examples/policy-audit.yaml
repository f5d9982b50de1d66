# A first policy. It has no defaults and does not enforce, so it changes and refuses no workload.
apiVersion: toporoute.dev/v1alpha1
kind: RoutingPolicy
metadata:
  name: research
spec:
  action: Audit
  rules:
    allowedAccelerators: [tpu-v6e-slice]
    allowedTopologies: [2x2, 2x4, 4x4]
    maxChips: 64
    maxOversize: 4
    excludeNodePools: [default-pool]
