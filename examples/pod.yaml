# A one-host job that may also borrow a host of any larger pool.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    toporoute.dev/topology: 2x2|*
spec:
  nodeSelector:
    cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
  containers:
  - name: notebook
    image: python:3.12
    command: [sleep, "600"]
    resources:
      limits:
        google.com/tpu: 4
