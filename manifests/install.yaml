# Rendered from manifests/chart by `python -m manifests.render`. Edit the chart, not this file.
---
# Source: toporoute/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Source: toporoute/templates/service.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toporoute
  namespace: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: toporoute
---
# Source: toporoute/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: toporoute
  namespace: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
---
# Source: toporoute/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: routingpolicies.toporoute.dev
spec:
  group: toporoute.dev
  names:
    kind: RoutingPolicy
    plural: routingpolicies
    singular: routingpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .spec.defaults.topology
      name: Topology
      type: string
    - jsonPath: .spec.rules.maxChips
      name: Max chips
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How toporoute routes and checks the workloads of the namespaces
          that opt in.
        properties:
          spec:
            default: {}
            description: Defaults and rules for each namespace whose label toporoute.dev/policy
              names this policy.
            properties:
              action:
                default: Enforce
                description: 'On a broken rule: Enforce narrows or denies, Warn warns,
                  Audit only records.'
                enum:
                - Audit
                - Enforce
                - Warn
                type: string
              defaults:
                description: For accelerator workloads that do not say. What does
                  not fit is skipped.
                properties:
                  accelerator:
                    description: 'As toporoute.dev/accelerator: models, best first,
                      for pods that select none.'
                    maxLength: 4096
                    pattern: ^( *([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)(
                      *\| *([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?))* *)?$
                    type: string
                  capacity:
                    description: 'As toporoute.dev/capacity: kinds, best first, such
                      as spot|on-demand.'
                    maxLength: 128
                    pattern: ^( *(reserved|spot|on-demand|flex-start)( *\| *(reserved|spot|on-demand|flex-start))*
                      *)?$
                    type: string
                  dynamicSlicing:
                    description: As toporoute.dev/dynamic-slicing. Quote "true" and
                      "false".
                    enum:
                    - auto
                    - "false"
                    - "true"
                    type: string
                  nodeConstraints:
                    description: 'As toporoute.dev/node-constraints: key=value|value,
                      split by commas. ~ means the label is absent.'
                    maxLength: 4096
                    pattern: ^[\s,]*(([a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?
                      *= *(~|[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)( *\| *(~|[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?))*
                      *(\r?[,\n][\s,]*([a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?
                      *= *(~|[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)( *\| *(~|[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?))*
                      *)*[\s,]*)?$
                    type: string
                  patience:
                    description: 'As toporoute.dev/patience: how long each choice
                      is waited for, such as 10m.'
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?)$
                    type: string
                  reclaimable:
                    description: 'As toporoute.dev/reclaimable: a job that borrows
                      a larger pool may be stopped.'
                    type: boolean
                  topology:
                    description: 'As toporoute.dev/topology: TPU topologies, best
                      first, such as 2x4|4x4. * is every larger one.'
                    maxLength: 1024
                    pattern: ^( *(\*|[1-9][0-9]{0,3}([xX×][1-9][0-9]{0,3}){1,2})(
                      *\| *(\*|[1-9][0-9]{0,3}([xX×][1-9][0-9]{0,3}){1,2}))* *)?$
                    type: string
                type: object
              rules:
                description: What workloads may ask for. An annotation never overrides
                  these.
                properties:
                  allowResize:
                    description: Whether toporoute.dev/resize may be used.
                    type: boolean
                  allowedAccelerators:
                    description: The only TPU and GPU models that may be selected,
                      by short name or label value.
                    items:
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$
                      type: string
                    maxItems: 1024
                    minItems: 1
                    type: array
                  allowedTopologies:
                    description: The only TPU topologies that may be selected.
                    items:
                      pattern: ^[1-9][0-9]{0,3}(x[1-9][0-9]{0,3}){1,2}$
                      type: string
                    maxItems: 1024
                    minItems: 1
                    type: array
                  excludeNodePools:
                    description: Node pools that no pod may run in.
                    items:
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$
                      type: string
                    maxItems: 1024
                    type: array
                  maxChips:
                    description: The most chips in a whole workload, over all slices.
                    minimum: 0
                    type: integer
                  maxOversize:
                    description: The most that a pool's chips may be, as a multiple
                      of the job's.
                    minimum: 1
                    type: number
                  requireQueue:
                    description: Whether accelerator workloads must name a Kueue queue.
                    type: boolean
                  requiredNodeLabels:
                    additionalProperties:
                      items:
                        maxLength: 63
                        pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    description: Labels that every pod's node must have, each with
                      its allowed values.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label key
                      rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                  trustedControllers:
                    description: User names of further controllers, whose pods and
                      Jobs are taken as parts of a larger workload by requireQueue
                      and maxOversize.
                    items:
                      maxLength: 512
                      type: string
                    maxItems: 64
                    type: array
                type: object
            type: object
        type: object
    served: true
    storage: true
---
# Source: toporoute/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toporoute
  labels:
    app.kubernetes.io/name: toporoute
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  # To count the chips that are offered and claimed through DRA.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  # Events tell when the autoscaler declines.
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # To give pods their place, and keep decision lines true. fence.yaml limits what may be changed.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch]
  # To say what happens to a gang.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [toporoute.dev]
    resources: [routingpolicies]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, localqueues, resourceflavors, topologies]
    verbs: [list, watch]
  # To tell Kueue what a TrainJob lists.
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes, trainingruntimes]
    verbs: [list, watch]
  # To count the chips of what is being scaled up.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get]
  # To detect the cluster autoscaler.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch]
  # To detect GKE's Warden.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [list, watch]
  # To maintain caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [routing.toporoute.dev]
    verbs: [get, patch]
  # To have a gang's pods made again in another place.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
# Source: toporoute/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: toporoute
  labels:
    app.kubernetes.io/name: toporoute
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toporoute}
subjects:
  - {kind: ServiceAccount, name: toporoute, namespace: "toporoute-system"}
---
# Source: toporoute/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toporoute
  namespace: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
rules:
  # For the ledger of bookings, and to agree on which replica dispatches.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toporoute-certificate]
    verbs: [get, create, patch, update]
---
# Source: toporoute/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toporoute
  namespace: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toporoute}
subjects:
  - {kind: ServiceAccount, name: toporoute, namespace: "toporoute-system"}
---
# Source: toporoute/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: toporoute
  namespace: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
spec:
  selector:
    app.kubernetes.io/name: toporoute
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: toporoute/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toporoute
  namespace: "toporoute-system"
  labels:
    app.kubernetes.io/name: toporoute
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: toporoute
  template:
    metadata:
      labels:
        app.kubernetes.io/name: toporoute
    spec:
      serviceAccountName: toporoute
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: toporoute
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: toporoute
      containers:
        - name: toporoute
          image: "toporoute:0.2.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - serve
            - "--host=0.0.0.0"
            - --port=10250
            - --workers=1
            - --shutdown-delay=10
            - --rescue-after=30
            - --cert-secret=toporoute-certificate
          ports:
            - {name: https, containerPort: 10250}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Patient, since a replaced worker is silent until it has read the whole cluster.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 9
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # In memory, since the key passes through it on its way to the TLS library.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
# Source: toporoute/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Sorts after kueue- and before slice-controller-, which is the order that mutating webhooks run in.
  name: routing.toporoute.dev
  labels:
    app.kubernetes.io/name: toporoute
webhooks:
  - name: annotated.toporoute.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: toporoute
        namespace: "toporoute-system"
        path: /mutate
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","toporoute-system"]
        - key: toporoute.dev/policy
          operator: DoesNotExist
    matchConditions:
    - expression: |-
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
      name: annotated
    - expression: '!(request.kind.kind == ''Pod'' && object.metadata.?annotations[?''toporoute.dev/decision''].hasValue()
        && !object.metadata.?annotations[?''toporoute.dev/applied''].hasValue() && !object.metadata.?annotations[?''toporoute.dev/wish''].hasValue()
        && !object.metadata.?annotations[?''toporoute.dev/env-slices''].hasValue() &&
        !object.metadata.?labels[?''kueue.x-k8s.io/podset''].hasValue())'
      name: not-a-pod-that-needs-no-place
    - expression: |-
        request.operation == 'CREATE' ||
        (request.kind.kind == 'Pod' ? (object.metadata.?annotations[?'toporoute.dev/applied'].hasValue() && object.spec.?schedulingGates == oldObject.spec.?schedulingGates &&
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
        (object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity ||
        oldObject.spec.?tolerations.orValue([]).exists(each,
        !has(each.tolerationSeconds) && !(each in object.spec.?tolerations.orValue([]))))) :
        object.?spec != oldObject.?spec || !(object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']) || !(object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
      name: may-change-scheduling
    - expression: |-
        request.operation == 'CREATE' || !(request.kind.kind in ['Job', 'JobSet']) || !(
        request.userInfo.username.matches('^system:serviceaccount:.*:.*kueue') ||
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'JobSet') ||
        (object.spec.?template == oldObject.spec.?template && object.spec.?parallelism == oldObject.spec.?parallelism && object.spec.?replicatedJobs == oldObject.spec.?replicatedJobs && object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
      name: not-a-job-being-started-or-stopped
    rules:
    - apiGroups:
      - ""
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
    reinvocationPolicy: Never
  - name: policy.toporoute.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: toporoute
        namespace: "toporoute-system"
        path: /mutate
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","toporoute-system"]
        - key: toporoute.dev/policy
          operator: Exists
    matchConditions:
    - expression: |-
        request.operation == 'CREATE' ||
        (request.kind.kind == 'Pod' ? (object.metadata.?annotations[?'toporoute.dev/applied'].hasValue() && object.spec.?schedulingGates == oldObject.spec.?schedulingGates &&
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
        (object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity ||
        oldObject.spec.?tolerations.orValue([]).exists(each,
        !has(each.tolerationSeconds) && !(each in object.spec.?tolerations.orValue([]))))) :
        object.?spec != oldObject.?spec || !(object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']) || !(object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
      name: may-change-scheduling
    - expression: |-
        request.operation == 'CREATE' || !(request.kind.kind in ['Job', 'JobSet']) || !(
        request.userInfo.username.matches('^system:serviceaccount:.*:.*kueue') ||
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'JobSet') ||
        (object.spec.?template == oldObject.spec.?template && object.spec.?parallelism == oldObject.spec.?parallelism && object.spec.?replicatedJobs == oldObject.spec.?replicatedJobs && object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
      name: not-a-job-being-started-or-stopped
    rules:
    - apiGroups:
      - ""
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
    reinvocationPolicy: Never
---
# Source: toporoute/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  # Sorts after kueue- and before slice-controller-, which is the order that mutating webhooks run in.
  name: routing.toporoute.dev
  labels:
    app.kubernetes.io/name: toporoute
webhooks:
  - name: validate.toporoute.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: toporoute
        namespace: "toporoute-system"
        path: /validate
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: None
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","toporoute-system"]
        - key: toporoute.dev/policy
          operator: Exists
    matchConditions:
    - expression: |-
        request.operation == 'CREATE' ||
        (request.kind.kind == 'Pod' ? (object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity || object.spec.?schedulingGates != oldObject.spec.?schedulingGates) :
        object.?spec != oldObject.?spec || !(object.metadata.?labels[?'kueue.x-k8s.io/queue-name'] == oldObject.metadata.?labels[?'kueue.x-k8s.io/queue-name']) || !(object.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key]) && oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('toporoute.dev/') && key != 'toporoute.dev/decision' || key.endsWith('exclusive-topology')).all(key, object.metadata.?annotations.orValue({})[?key] == oldObject.metadata.?annotations.orValue({})[?key])))
      name: may-change-scheduling
    - expression: request.kind.kind != 'Scale' || object.?spec.?replicas.orValue(0) >
        oldObject.?spec.?replicas.orValue(0)
      name: not-being-scaled-down
    rules:
    - apiGroups:
      - ""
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
---
# Source: toporoute/templates/fence.yaml
# RBAC can only give the right to patch or delete every pod. This holds toporoute to the workloads that opted in, and to
# the few fields that routing needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fence.toporoute.dev
  labels:
    app.kubernetes.io/name: toporoute
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE, DELETE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: ["*"], operations: [UPDATE], resources: [jobs]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [jobsets]}
  matchConditions:
    - name: sent-by-toporoute
      expression: request.userInfo.username == 'system:serviceaccount:toporoute-system:toporoute'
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
# Source: toporoute/templates/fence.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fence.toporoute.dev
  labels:
    app.kubernetes.io/name: toporoute
spec:
  policyName: fence.toporoute.dev
  validationActions: [Deny]
