{{- /* Names are fixed: a cluster has one toporoute, and the order of webhooks depends on the name. */ -}}

{{- define "toporoute.labels" -}}
app.kubernetes.io/name: toporoute
{{- end }}

{{- define "toporoute.metadata" -}}
metadata:
  name: toporoute
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "toporoute.labels" . | nindent 4 }}
{{- end }}

{{- define "toporoute.secret" -}}
{{ .Values.certificate.existingSecret | default "toporoute-certificate" }}
{{- end }}

{{- define "toporoute.shadow" -}}
{{ if eq (toString .Values.mode) "shadow" }}true{{ end }}
{{- end }}

{{- define "toporoute.configuration" -}}
metadata:
  # Sorts after kueue- and before slice-controller-, which is the order that mutating webhooks run in.
  name: routing.toporoute.dev
  labels:
    {{- include "toporoute.labels" . | nindent 4 }}
    {{- if include "toporoute.shadow" . }}
    toporoute.dev/mode: shadow
    {{- end }}
  {{- with .Values.certificate.injectCaFrom }}
  annotations:
    cert-manager.io/inject-ca-from: {{ . | quote }}
  {{- end }}
{{- end }}

{{- /* Takes root, name (a key of generated/hooks.yaml), path, policyLabel and sideEffects. */ -}}
{{- define "toporoute.hook" -}}
{{- $values := .root.Values -}}
- name: {{ .name }}.toporoute.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: toporoute
      namespace: {{ .root.Release.Namespace | quote }}
      path: {{ .path }}
      port: 443
  {{- if include "toporoute.shadow" .root }}
  failurePolicy: Ignore
  timeoutSeconds: 1
  sideEffects: None
  {{- else }}
  failurePolicy: {{ $values.webhook.failurePolicy }}
  timeoutSeconds: {{ $values.webhook.timeoutSeconds }}
  sideEffects: {{ .sideEffects }}
  {{- end }}
  namespaceSelector:
    matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: {{ append $values.webhook.excludedNamespaces .root.Release.Namespace | uniq | toJson }}
      - key: toporoute.dev/policy
        operator: {{ .policyLabel }}
      {{- with $values.webhook.namespaces }}
      - key: kubernetes.io/metadata.name
        operator: In
        values: {{ toJson . }}
      {{- end }}
  {{- index (.root.Files.Get "generated/hooks.yaml" | fromYaml) .name | required "generated/hooks.yaml lacks a hook" | toYaml | nindent 2 }}
{{- end }}

{{- define "toporoute.podSettings" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "toporoute.containerSettings" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
