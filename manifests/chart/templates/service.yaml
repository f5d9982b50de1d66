apiVersion: v1
kind: Service
{{ include "toporoute.metadata" . }}
spec:
  selector:
    {{- include "toporoute.labels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "toporoute.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "toporoute.labels" . | nindent 6 }}
