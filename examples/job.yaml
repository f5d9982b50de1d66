# One slice as a bare Job: spot capacity if there is any, else on demand.
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  annotations:
    toporoute.dev/topology: 2x4|4x4
    toporoute.dev/node-constraints: cloud.google.com/gke-spot=true|~
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
      containers:
      - name: tune
        image: python:3.12
        command: [sleep, "600"]
        resources:
          limits:
            google.com/tpu: 4
