# A small cluster, cut down from the form that `kubectl get nodes,pods -A -o yaml` prints.
# pool-a (2x4) has one of its two hosts in use, and pool-b (4x4) is idle.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: pool-a-0
    labels:
      cloud.google.com/gke-nodepool: pool-a
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 2x4
      cloud.google.com/gke-tpu-slice-2x4-id: a0
  status:
    allocatable: {google.com/tpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: pool-a-1
    labels:
      cloud.google.com/gke-nodepool: pool-a
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 2x4
      cloud.google.com/gke-tpu-slice-2x4-id: a0
  status:
    allocatable: {google.com/tpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: pool-b-0
    labels:
      cloud.google.com/gke-nodepool: pool-b
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 4x4
      cloud.google.com/gke-tpu-slice-2x4-id: b0
  status:
    allocatable: {google.com/tpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: pool-b-1
    labels:
      cloud.google.com/gke-nodepool: pool-b
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 4x4
      cloud.google.com/gke-tpu-slice-2x4-id: b0
  status:
    allocatable: {google.com/tpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: pool-b-2
    labels:
      cloud.google.com/gke-nodepool: pool-b
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 4x4
      cloud.google.com/gke-tpu-slice-2x4-id: b1
  status:
    allocatable: {google.com/tpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: pool-b-3
    labels:
      cloud.google.com/gke-nodepool: pool-b
      cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      cloud.google.com/gke-tpu-topology: 4x4
      cloud.google.com/gke-tpu-slice-2x4-id: b1
  status:
    allocatable: {google.com/tpu: "4"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Pod
  metadata: {name: notebook, namespace: default}
  spec:
    nodeName: pool-a-0
    containers:
    - name: notebook
      resources:
        limits: {google.com/tpu: "4"}
