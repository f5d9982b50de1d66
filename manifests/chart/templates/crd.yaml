{{- /* A template, since Helm never upgrades crds/. Kept on uninstall, since every policy would go with it. */ -}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) -}}
{{ merge (.Files.Get "generated/crd.yaml" | required "generated/crd.yaml is missing" | fromYaml) $keep | toYaml }}
