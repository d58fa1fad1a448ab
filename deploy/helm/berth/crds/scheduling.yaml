---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: PodGroup
    plural: podgroups
    shortNames:
    - pg
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.minMember
      name: MinMember
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Pods that start together or not at all. A pod joins by the label
          scheduling.x-k8s.io/pod-group.
        properties:
          spec:
            properties:
              minMember:
                description: The fewest members that may run.
                format: int32
                minimum: 0.0
                type: integer
              minResources:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: What must be free before any member is placed.
                type: object
              scheduleTimeoutSeconds:
                description: >-
                  How long reservations wait for the minimum to be bound. Then the gang queues
                  again.
                format: int32
                minimum: 0.0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: minMember must be at least 1, unless minResources is given
              rule: >-
                (has(self.minMember) && self.minMember > 0) || (has(self.minResources) &&
                size(self.minResources) > 0)
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    status:
                      type: string
                    type:
                      description: "Timeout: nothing runs 48 hours after scheduleStartTime."
                      type: string
                  type: object
                type: array
              failed:
                format: int32
                minimum: 0.0
                type: integer
              occupiedBy:
                description: The members' owners as namespace/name, separated by commas.
                type: string
              phase:
                description: Pending, Scheduling, Running, Finished or Failed.
                type: string
              running:
                format: int32
                minimum: 0.0
                type: integer
              scheduleStartTime:
                format: date-time
                type: string
              succeeded:
                format: int32
                minimum: 0.0
                type: integer
            type: object
        title: PodGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: ElasticQuota
    plural: elasticquotas
    shortNames:
    - eq
    singular: elasticquota
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A namespace's guaranteed share, and the most that it may borrow up to.
        properties:
          spec:
            properties:
              max:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: A resource that is not named is unlimited.
                type: object
              min:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: What the namespace can always get, by reclaiming from borrowers.
                type: object
            type: object
          status:
            properties:
              used:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                type: object
            type: object
        title: ElasticQuota
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  names:
    kind: Queue
    plural: queues
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .spec.weight
      name: Weight
      type: number
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.runningJobs
      name: Running
      type: integer
    - jsonPath: .status.waitingJobs
      name: Waiting
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A node of the tree by which the cluster is shared. A job joins by the label
          berth.dev/queue.
        properties:
          spec:
            properties:
              budgets:
                items:
                  properties:
                    hours:
                      description: How many hours of it the queue and those below it may use in each period.
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    period:
                      description: day, week, month, quarter or year, in UTC, or a length such as 12h.
                      type: string
                    resource:
                      description: A resource that a container can ask for, or pods.
                      type: string
                    whenSpent:
                      description: Wait, the default, or Borrow.
                      type: string
                  type: object
                type: array
              fleetLimit:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The most that the queues of this name may have in all clusters together.
                type: object
              minRunSeconds:
                description: How long its jobs run before they may be evicted. The default is its parent's.
                format: int32
                minimum: 0.0
                type: integer
              namespaces:
                description: >-
                  Their jobs join it unless they name another queue. If there are any, no other
                  namespace may use it.
                items:
                  type: string
                type: array
              parent:
                description: The queue above it.
                type: string
              paused:
                description: It and the queues below it start no job.
                type: boolean
              resources:
                items:
                  properties:
                    deserved:
                      description: Lent when idle, and taken back on demand. The default is reserved.
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    limit:
                      description: Never exceeded.
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    name:
                      description: A resource that a container can ask for, or pods.
                      type: string
                    nodeLabels:
                      additionalProperties:
                        type: string
                      description: The nodes on which the amounts count. The default is all.
                      type: object
                    reserved:
                      description: Never lent, even when idle.
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                  type: object
                type: array
              weight:
                description: Its part of what its siblings leave. The default is 1.
                format: double
                maximum: 1000000.0
                minimum: 0.0
                type: number
            type: object
          status:
            description: It includes the queues below.
            properties:
              obstacle:
                description: Why it starts no job, if it does not.
                type: string
              resources:
                items:
                  properties:
                    name:
                      type: string
                    nodeLabels:
                      additionalProperties:
                        type: string
                      type: object
                    share:
                      description: What it would have if all were shared out now.
                      type: string
                    used:
                      type: string
                    waiting:
                      type: string
                  type: object
                type: array
              runningJobs:
                format: int32
                minimum: 0.0
                type: integer
              waitingJobs:
                format: int32
                minimum: 0.0
                type: integer
            type: object
        title: Queue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
