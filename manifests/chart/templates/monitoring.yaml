{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "toporoute.metadata" . }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "toporoute.labels" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      tlsConfig:
        serverName: toporoute.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "toporoute.secret" . | quote }}, key: ca.crt}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "toporoute.metadata" . }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "toporoute.metadata" . }}
    {{- toYaml (merge (dict "grafana_dashboard" "1") .Values.monitoring.labels) | nindent 4 }}
data:
  toporoute.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
