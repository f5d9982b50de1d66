# A stand-in for the TPU rules of GKE's Warden webhook, whose source is not public.
# Wherever its behaviour is unknown this takes the stricter reading, so what passes here should pass there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tpu-accelerator-topology-constraints
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets]}
  variables:
    - name: pod
      expression: >-
        request.kind.kind == 'Pod' ? object
        : request.kind.kind == 'CronJob' ? object.spec.jobTemplate.spec.template
        : object.spec.template
    - name: chips
      expression: >-
        ([variables.pod.spec.containers.map(c,
            quantity(c.?resources.?limits[?'google.com/tpu'].orValue('0')).asInteger()).sum()]
         + variables.pod.spec.?initContainers.orValue([]).map(c,
            quantity(c.?resources.?limits[?'google.com/tpu'].orValue('0')).asInteger())).max()
    - name: selector
      expression: variables.pod.spec.?nodeSelector.orValue({})
    - name: requiredTerms
      expression: >-
        variables.pod.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution
          .?nodeSelectorTerms.orValue([]).map(term, term.?matchExpressions.orValue([]))
    - name: preferredTerms
      expression: >-
        variables.pod.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution
          .orValue([]).map(term, term.preference.?matchExpressions.orValue([]))
    - name: terms
      expression: variables.requiredTerms + variables.preferredTerms
    - name: keys
      expression: "['cloud.google.com/gke-tpu-accelerator', 'cloud.google.com/gke-tpu-topology']"
    # For each of the two keys, every value that is named anywhere. CEL here has no flatten, hence join and split.
    - name: mentions
      expression: >-
        variables.keys.map(key,
          ([string(variables.selector[?key].orValue(''))]
           + variables.terms.map(term,
               term.filter(e, e.key == key && e.operator == 'In').map(e, e.values.join(' ')).join(' '))
          ).join(' ').split(' ').filter(value, value != ''))
    - name: named
      expression: variables.mentions.map(values, values.transformList(i, value, values.indexOf(value) == i, value))
    # Terms are ORed, so one without the key lets the pod run anywhere. A compute class supplies both keys.
    - name: missing
      expression: >-
        variables.keys.filter(key,
          !(key in variables.selector)
          && !('cloud.google.com/compute-class' in variables.selector)
          && !(size(variables.requiredTerms) > 0
               && variables.requiredTerms.all(term, term.exists(e, e.key == key && e.operator == 'In')))
          && !(key == 'cloud.google.com/gke-tpu-topology'
               && variables.pod.?metadata.?annotations[?'cloud.google.com/skip-tpu-webhook-check'].orValue('') == 'true'))
    - name: accelerator
      expression: variables.named[0][?0].orValue('')
    - name: topology
      expression: variables.named[1][?0].orValue('')
    # Chips per host by topology. '' is a pod that names none, and '3D' is any shape of three dimensions.
    - name: hostSizes
      expression: >-
        variables.accelerator in ['tpu-v5-lite-podslice', 'tpu-v6e-slice']
          ? {'': [1, 4, 8], '1x1': [1], '2x2': [4], '2x4': [4, 8],
             '4x4': [4], '4x8': [4], '8x8': [4], '8x16': [4], '16x16': [4]}
        : variables.accelerator == 'tpu-v5-lite-device' ? {'': [1, 4, 8], '1x1': [1], '2x2': [4], '2x4': [8]}
        : variables.accelerator in ['tpu7', 'tpu7x'] ? {'': [1, 4], '1x1x1': [1], '3D': [4]}
        : variables.accelerator in ['tpu-v4-podslice', 'tpu-v5p-slice'] ? {'': [4], '3D': [4]}
        : variables.accelerator.startsWith('tpu-v3-') ? {string(variables.topology): [4]}
        : {string(variables.topology): [1, 4, 8]}
    - name: legalChips
      expression: >-
        variables.topology in variables.hostSizes ? variables.hostSizes[variables.topology]
        : variables.topology.matches('^[0-9]+x[0-9]+x[0-9]+$') ? variables.hostSizes[?'3D'].orValue([])
        : []
  validations:
    - expression: variables.chips == 0 || size(variables.missing) == 0
      messageExpression: "'Missing nodeSelector/nodeAffinity label ' + variables.missing.join(', ')"
    - expression: variables.chips == 0 || size(variables.named[0]) <= 1
      messageExpression: "'More than one accelerator: ' + variables.named[0].join(', ')"
    - expression: variables.chips == 0 || size(variables.named[1]) <= 1
      messageExpression: "'More than one topology: ' + variables.named[1].join(', ')"
    - expression: >-
        variables.chips == 0 || variables.terms.all(term, term.all(e, !(e.key in variables.keys) || e.operator == 'In'))
      message: Only the operator In may select a TPU accelerator or topology
    - expression: variables.chips == 0 || variables.chips in variables.legalChips
      messageExpression: >-
        'Invalid resource requests for google.com/tpu. Legal counts: ['
        + variables.legalChips.map(count, string(count)).join(' ') + ']'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tpu-accelerator-topology-constraints
spec:
  policyName: tpu-accelerator-topology-constraints
  validationActions: [Deny]
---
# It calls nothing. toporoute detects Warden by this name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: warden-validating.config.common-webhooks.networking.gke.io
webhooks: []
