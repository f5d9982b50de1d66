# The plain expansion of a Pod's topology list, done inside the API server. It validates nothing.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: expand
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels: {contender: policy}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: annotated
      expression: object.metadata.?annotations[?'toporoute.dev/topology'].hasValue()
  variables:
    - name: key
      expression: "'cloud.google.com/gke-tpu-topology'"
    - name: baseline
      expression: "[?object.spec.?nodeSelector[?variables.key]]"
    - name: shapes
      expression: >-
        variables.baseline
        + object.metadata.annotations['toporoute.dev/topology'].split('|').filter(s, !(s in variables.baseline))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.baseline.map(shape,
            JSONPatch{op: 'remove', path: '/spec/nodeSelector/' + jsonpatch.escapeKey(variables.key)})
          + [JSONPatch{op: 'add', path: '/spec/affinity', value: {'nodeAffinity': {
              'requiredDuringSchedulingIgnoredDuringExecution': dyn({'nodeSelectorTerms': [{'matchExpressions': [
                {'key': dyn(variables.key), 'operator': dyn('In'), 'values': dyn(variables.shapes)}]}]}),
              'preferredDuringSchedulingIgnoredDuringExecution': dyn(variables.shapes.transformList(rank, shape, {
                'weight': dyn(100 / (rank + 1)),
                'preference': dyn({'matchExpressions': [
                  {'key': dyn(variables.key), 'operator': dyn('In'), 'values': dyn([shape])}]})}))}}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: expand
spec:
  policyName: expand
