# Two v6e pools: a 2x2 of one host, and a 2x4 of two. run.sh gives each host its four chips.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: worker
    labels:
      cloud.google.com/gke-nodepool: small
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 2x2
  - role: worker
    labels:
      cloud.google.com/gke-nodepool: large
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 2x4
  - role: worker
    labels:
      cloud.google.com/gke-nodepool: large
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 2x4
