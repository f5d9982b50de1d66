# Written by `make manifests`. Do not edit.
annotated:
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - pods
    scope: Namespaced
  - apiGroups:
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobs
    - cronjobs
    scope: Namespaced
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - v1alpha2
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobsets
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - deployments
    - statefulsets
    scope: Namespaced
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - leaderworkersets
    scope: Namespaced
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    scope: Namespaced
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - trainjobs
    scope: Namespaced
  - apiGroups:
    - pathways-job.pathways.domain
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - pathwaysjobs
    scope: Namespaced
  matchConditions:
  - name: annotated
    expression: |-
      request.kind.kind == 'Pod' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'Job' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'JobSet' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?replicatedJobs.orValue([]).exists(item, item.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) || object.?spec.?replicatedJobs.orValue([]).exists(item, item.?template.?spec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')))) :
      request.kind.kind == 'Deployment' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'StatefulSet' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'CronJob' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?jobTemplate.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?jobTemplate.?spec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'LeaderWorkerSet' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?leaderWorkerTemplate.?leaderTemplate.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?leaderWorkerTemplate.?workerTemplate.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'RayCluster' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?headGroupSpec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?workerGroupSpecs.orValue([]).exists(item, item.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')))) :
      request.kind.kind == 'RayJob' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?rayClusterSpec.?headGroupSpec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?rayClusterSpec.?workerGroupSpecs.orValue([]).exists(item, item.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) || object.?spec.?submitterPodTemplate.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'RayService' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?rayClusterConfig.?headGroupSpec.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')) || object.?spec.?rayClusterConfig.?workerGroupSpecs.orValue([]).exists(item, item.?template.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/')))) :
      request.kind.kind == 'TrainJob' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) :
      request.kind.kind == 'PathwaysJob' ? (object.?metadata.?annotations.orValue({}).exists(key, key.startsWith('toporoute.dev/'))) : false
  - name: not-a-pod-that-needs-no-place
    expression: '!(request.kind.kind == ''Pod'' && object.metadata.?annotations[?''toporoute.dev/decision''].hasValue() &&
      !object.metadata.?annotations[?''toporoute.dev/applied''].hasValue() && !object.metadata.?annotations[?''toporoute.dev/wish''].hasValue()
      && !object.metadata.?annotations[?''toporoute.dev/env-slices''].hasValue() && !object.metadata.?labels[?''kueue.x-k8s.io/podset''].hasValue())'
  - name: may-change-scheduling
    expression: |-
      request.operation == 'CREATE' ||
      (request.kind.kind == 'Pod' ? (object.metadata.?annotations[?'toporoute.dev/applied'].hasValue() && object.spec.?schedulingGates == oldObject.spec.?schedulingGates &&
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
      (object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity ||
      oldObject.spec.?tolerations.orValue([]).exists(each,
      !has(each.tolerationSeconds) && !(each in object.spec.?tolerations.orValue([]))))) :
      object.?spec != oldObject.?spec || !(object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']) || !(object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
  - name: not-a-job-being-started-or-stopped
    expression: |-
      request.operation == 'CREATE' || !(request.kind.kind in ['Job', 'JobSet']) || !(
      request.userInfo.username.matches('^system:serviceaccount:.*:.*kueue') ||
      object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'JobSet') ||
      (object.spec.?template == oldObject.spec.?template && object.spec.?parallelism == oldObject.spec.?parallelism && object.spec.?replicatedJobs == oldObject.spec.?replicatedJobs && object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
policy:
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - pods
    scope: Namespaced
  - apiGroups:
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobs
    - cronjobs
    scope: Namespaced
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - v1alpha2
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobsets
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - deployments
    - statefulsets
    scope: Namespaced
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - leaderworkersets
    scope: Namespaced
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    scope: Namespaced
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - trainjobs
    scope: Namespaced
  - apiGroups:
    - pathways-job.pathways.domain
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - pathwaysjobs
    scope: Namespaced
  matchConditions:
  - name: may-change-scheduling
    expression: |-
      request.operation == 'CREATE' ||
      (request.kind.kind == 'Pod' ? (object.metadata.?annotations[?'toporoute.dev/applied'].hasValue() && object.spec.?schedulingGates == oldObject.spec.?schedulingGates &&
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
      (object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity ||
      oldObject.spec.?tolerations.orValue([]).exists(each,
      !has(each.tolerationSeconds) && !(each in object.spec.?tolerations.orValue([]))))) :
      object.?spec != oldObject.?spec || !(object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']) || !(object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
  - name: not-a-job-being-started-or-stopped
    expression: |-
      request.operation == 'CREATE' || !(request.kind.kind in ['Job', 'JobSet']) || !(
      request.userInfo.username.matches('^system:serviceaccount:.*:.*kueue') ||
      object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'JobSet') ||
      (object.spec.?template == oldObject.spec.?template && object.spec.?parallelism == oldObject.spec.?parallelism && object.spec.?replicatedJobs == oldObject.spec.?replicatedJobs && object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
validate:
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - pods
    scope: Namespaced
  - apiGroups:
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobs
    - cronjobs
    scope: Namespaced
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - v1alpha2
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobsets
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - deployments
    - deployments/scale
    - statefulsets
    - statefulsets/scale
    scope: Namespaced
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - leaderworkersets
    - leaderworkersets/scale
    scope: Namespaced
  - apiGroups:
    - ray.io
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    scope: Namespaced
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - trainjobs
    scope: Namespaced
  - apiGroups:
    - pathways-job.pathways.domain
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - pathwaysjobs
    scope: Namespaced
  matchConditions:
  - name: may-change-scheduling
    expression: |-
      request.operation == 'CREATE' ||
      (request.kind.kind == 'Pod' ? (object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity || object.spec.?schedulingGates != oldObject.spec.?schedulingGates) :
      object.?spec != oldObject.?spec || !(object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']) || !(object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
  - name: not-being-scaled-down
    expression: request.kind.kind != 'Scale' || object.?spec.?replicas.orValue(0) > oldObject.?spec.?replicas.orValue(0)
