# A Kueue queue with one flavor for each v6e topology, so that Kueue can choose among the topologies a job lists.
# Apply it with `kubectl apply -n YOUR_NAMESPACE -f`, and label workloads `kueue.x-k8s.io/queue-name: tpu`.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: v6e-2x4
spec:
  nodeLabels:
    cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
    cloud.google.com/gke-tpu-topology: 2x4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: v6e-4x4
spec:
  nodeLabels:
    cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
    cloud.google.com/gke-tpu-topology: 4x4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: v6e-4x8
spec:
  nodeLabels:
    cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
    cloud.google.com/gke-tpu-topology: 4x8
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: tpu
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [google.com/tpu, cpu, memory]
      # Kueue tries flavors in this order, whatever the order of a job's list. Each quota is one slice.
      flavors:
        - name: v6e-2x4
          resources:
            - {name: google.com/tpu, nominalQuota: 8}
            - {name: cpu, nominalQuota: 360}
            - {name: memory, nominalQuota: 1440Gi}
        - name: v6e-4x4
          resources:
            - {name: google.com/tpu, nominalQuota: 16}
            - {name: cpu, nominalQuota: 720}
            - {name: memory, nominalQuota: 2880Gi}
        - name: v6e-4x8
          resources:
            - {name: google.com/tpu, nominalQuota: 32}
            - {name: cpu, nominalQuota: 1440}
            - {name: memory, nominalQuota: 5760Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: tpu
spec:
  clusterQueue: tpu
