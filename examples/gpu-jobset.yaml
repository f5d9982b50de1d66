# Sixteen A4X hosts inside one NVLink domain if one has room, else inside one block.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: nccl
  annotations:
    toporoute.dev/domain: subblock|block
spec:
  replicatedJobs:
  - name: workers
    template:
      spec:
        parallelism: 16
        completions: 16
        template:
          spec:
            restartPolicy: Never
            nodeSelector:
              cloud.google.com/gke-accelerator: nvidia-gb200
            containers:
            - name: nccl
              image: python:3.12
              command: [sleep, "600"]
              resources:
                limits:
                  nvidia.com/gpu: 4
