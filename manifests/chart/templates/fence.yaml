# RBAC can only give the right to patch or delete every pod. This holds toporoute to the workloads that opted in, and to
# the few fields that routing needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fence.toporoute.dev
  labels:
    {{- include "toporoute.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE, DELETE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: ["*"], operations: [UPDATE], resources: [jobs]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [jobsets]}
  matchConditions:
    - name: sent-by-toporoute
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:toporoute'
  variables:
    - name: old
      expression: dyn(oldObject)
    - name: new
      expression: >-
        dyn(request.operation == 'DELETE' ? oldObject : object)
    - name: oldNotes
      expression: variables.old.metadata.?annotations.orValue({})
    - name: newNotes
      expression: variables.new.metadata.?annotations.orValue({})
    - name: ownNotes
      expression: >-
        ['toporoute.dev/decision'] + (request.kind.kind != 'Pod' ? [] : [
          'toporoute.dev/seat', 'toporoute.dev/place',
          'toporoute.dev/env-accelerator', 'toporoute.dev/env-topology', 'toporoute.dev/env-hosts',
          'cloud.google.com/gke-tpu-slice-topology', 'controller.kubernetes.io/pod-deletion-cost'])
    - name: ownFields
      expression: >-
        request.kind.kind == 'Pod' ? ['schedulingGates', 'nodeSelector', 'affinity']
        : request.kind.kind == 'Job' ? ['parallelism', 'completions', 'activeDeadlineSeconds'] : []
  validations:
    - expression: >-
        request.kind.kind == 'Pod' ? 'toporoute.dev/seat' in variables.oldNotes
        : request.kind.kind == 'Job' ? 'toporoute.dev/routed' in variables.old.metadata.?labels.orValue({})
        : 'toporoute.dev/decision' in variables.oldNotes
      message: toporoute may touch only the workloads that it has routed
    - expression: >-
        [variables.old.spec, variables.new.spec].all(spec, spec.all(field,
          field in variables.ownFields || variables.old.spec[?field] == variables.new.spec[?field]))
      message: toporoute may change only a pod's gate, selector and affinity, and a Job's pod counts and deadline
    # It sets a deadline of 68 years and takes it off again, since that wakes the Job controller.
    - expression: >-
        variables.old.spec.?activeDeadlineSeconds.orValue(2147483647)
          == variables.new.spec.?activeDeadlineSeconds.orValue(2147483647)
      message: toporoute may not change when a Job runs out of time
    - expression: >-
        variables.old.spec.?schedulingGates.orValue([]).all(gate,
          gate.name == 'toporoute.dev/room' || gate in variables.new.spec.?schedulingGates.orValue([]))
      message: toporoute may lift only its own gate
    - expression: >-
        [variables.oldNotes, variables.newNotes].all(notes, notes.all(key,
          key in variables.ownNotes || variables.oldNotes[?key] == variables.newNotes[?key]))
        && variables.old.metadata.?labels == variables.new.metadata.?labels
        && variables.old.metadata.?ownerReferences == variables.new.metadata.?ownerReferences
        && variables.old.metadata.?finalizers.orValue([]).filter(each, each != 'batch.kubernetes.io/job-tracking')
          == variables.new.metadata.?finalizers.orValue([]).filter(each, each != 'batch.kubernetes.io/job-tracking')
      message: toporoute may change only its own annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fence.toporoute.dev
  labels:
    {{- include "toporoute.labels" . | nindent 4 }}
spec:
  policyName: fence.toporoute.dev
  validationActions: [Deny]
