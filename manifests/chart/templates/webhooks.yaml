apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "toporoute.configuration" . }}
webhooks:
  {{- include "toporoute.hook" (dict "root" . "name" "annotated" "path" "/mutate" "policyLabel" "DoesNotExist" "sideEffects" "NoneOnDryRun") | nindent 2 }}
    reinvocationPolicy: Never
  {{- include "toporoute.hook" (dict "root" . "name" "policy" "path" "/mutate" "policyLabel" "Exists" "sideEffects" "NoneOnDryRun") | nindent 2 }}
    reinvocationPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "toporoute.configuration" . }}
webhooks:
  {{- include "toporoute.hook" (dict "root" . "name" "validate" "path" "/validate" "policyLabel" "Exists" "sideEffects" "None") | nindent 2 }}
