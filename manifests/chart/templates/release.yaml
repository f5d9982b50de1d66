# After `helm uninstall`, or an upgrade to shadow mode: let go of the pods that still wait for toporoute. It has an
# account of its own, since the webhook's is gone by then, or may change nothing.
{{- define "toporoute.afterUninstall" }}
  name: toporoute-release
  annotations:
    helm.sh/hook: post-delete{{ if include "toporoute.shadow" (first .) }},post-upgrade{{ end }}
    helm.sh/hook-weight: {{ last . | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "toporoute.afterUninstall" (list . 0) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "toporoute.afterUninstall" (list . 0) }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [routing.toporoute.dev]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "toporoute.afterUninstall" (list . 0) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toporoute-release}
subjects:
  - {kind: ServiceAccount, name: toporoute-release, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "toporoute.afterUninstall" (list . 1) }}
spec:
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: toporoute-release
      restartPolicy: Never
      {{- include "toporoute.podSettings" . | nindent 6 }}
      containers:
        - name: release
          {{- include "toporoute.containerSettings" . | nindent 10 }}
          # The flag makes it harmless to those who apply the output of `helm template`, hooks and all.
          args: [release, --only-if-uninstalled]
