# The job kinds that Berth knows by description. docs/workloads.md explains each field.
apiVersion: berth.dev/v1
kind: WorkloadKindList
items:
  - metadata: {name: jobset}
    spec:
      group: jobset.x-k8s.io
      kind: JobSet
      podSets:
        - from: spec.replicatedJobs[*]
          name: .name
          template: .template.spec.template
          count:
            product:
              - .replicas
              - &pods-of-a-job {min: [{first: [.template.spec.parallelism, 1]}, .template.spec.completions]}
          subGroupSize: *pods-of-a-job
          topology:
            level:
              - .template.metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]
              - metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]
            exclusiveLabel: jobset.sigs.k8s.io/job-key
          runSeconds: .template.spec.activeDeadlineSeconds
          notHonoured: [.dependsOn, .template.spec.scheduling]
      suspended: spec.suspend
      nameLabel: jobset.sigs.k8s.io/jobset-name
      podSetLabel: jobset.sigs.k8s.io/replicatedjob-name

  - metadata: {name: leaderworkerset}
    spec:
      group: leaderworkerset.x-k8s.io
      kind: LeaderWorkerSet
      gangs: {first: [spec.replicas, 1]}
      podSets:
        - from: spec.leaderWorkerTemplate
          name: leader
          template: [.leaderTemplate, .workerTemplate]
        - from: spec.leaderWorkerTemplate
          name: worker
          template: .workerTemplate
          count: {difference: [{first: [.size, 1]}, 1]}
          minimum: {if: {path: spec.startupPolicy, in: [LeaderReady]}, then: 0}
      topology:
        level: metadata.annotations[leaderworkerset.sigs.k8s.io/exclusive-topology]
        exclusiveLabel: leaderworkerset.sigs.k8s.io/group-key
      nameLabel: leaderworkerset.sigs.k8s.io/name

  - metadata: {name: raycluster}
    spec:
      group: ray.io
      kind: RayCluster
      podSets:
        - &ray-head {from: spec.headGroupSpec, name: head, template: .template}
        - &ray-workers
          from: spec.workerGroupSpecs[*]
          name: .groupName
          template: .template
          count:
            if: .suspend
            then: 0
            else: {product: [{min: [{max: [.replicas, .minReplicas, 0]}, .maxReplicas]}, .numOfHosts]}
          minimum: {if: spec.enableInTreeAutoscaling, then: &ray-minimum {product: [{first: [.minReplicas, 0]}, .numOfHosts]}}
          subGroupSize: .numOfHosts
      suspended: spec.suspend
      nameLabel: ray.io/cluster

  - metadata: {name: rayjob}
    spec:
      group: ray.io
      kind: RayJob
      podSets:
        - {<<: *ray-head, from: spec.rayClusterSpec.headGroupSpec}
        - <<: *ray-workers
          from: spec.rayClusterSpec.workerGroupSpecs[*]
          minimum: {if: spec.rayClusterSpec.enableInTreeAutoscaling, then: *ray-minimum}
        # It starts once the cluster is up, so the gang does not wait for it.
        - name: submitter
          template: spec.submitterPodTemplate
          defaultTemplate: {spec: {containers: [{resources: {requests: {cpu: 500m, memory: 200Mi}}}]}}
          count: {if: {path: spec.submissionMode, in: ["", K8sJobMode]}, then: 1, else: 0}
          minimum: 0
      runSeconds: spec.activeDeadlineSeconds
      suspended: spec.suspend
      finished: {path: status.jobDeploymentStatus, in: [Complete, Failed]}

  - metadata: {name: rayservice}
    spec:
      group: ray.io
      kind: RayService
      podSets:
        - {<<: *ray-head, from: spec.rayClusterConfig.headGroupSpec}
        - <<: *ray-workers
          from: spec.rayClusterConfig.workerGroupSpecs[*]
          minimum: {if: spec.rayClusterConfig.enableInTreeAutoscaling, then: *ray-minimum}

  - metadata: {name: pytorchjob}
    spec: &kubeflow
      group: kubeflow.org
      kind: PyTorchJob
      podSets:
        - &replica-type {from: "spec.pytorchReplicaSpecs[*]", template: .template, count: .replicas}
      minimum: spec.runPolicy.schedulingPolicy.minAvailable
      minResources: spec.runPolicy.schedulingPolicy.minResources
      volcanoQueue: spec.runPolicy.schedulingPolicy.queue
      priorityClassName: spec.runPolicy.schedulingPolicy.priorityClass
      runSeconds: spec.runPolicy.activeDeadlineSeconds
      suspended: spec.runPolicy.suspend
      nameLabel: training.kubeflow.org/job-name
      podSetLabel: training.kubeflow.org/replica-type
      notHonoured: [spec.elasticPolicy.minReplicas]

  - metadata: {name: tfjob}
    spec:
      <<: *kubeflow
      kind: TFJob
      podSets: [{<<: *replica-type, from: "spec.tfReplicaSpecs[*]"}]

  - metadata: {name: xgboostjob}
    spec:
      <<: *kubeflow
      kind: XGBoostJob
      podSets: [{<<: *replica-type, from: "spec.xgbReplicaSpecs[*]"}]

  - metadata: {name: paddlejob}
    spec:
      <<: *kubeflow
      kind: PaddleJob
      podSets: [{<<: *replica-type, from: "spec.paddleReplicaSpecs[*]"}]

  - metadata: {name: jaxjob}
    spec:
      <<: *kubeflow
      kind: JAXJob
      podSets: [{<<: *replica-type, from: "spec.jaxReplicaSpecs[*]"}]

  - metadata: {name: mxjob}
    spec:
      <<: *kubeflow
      kind: MXJob
      podSets: [{<<: *replica-type, from: "spec.mxReplicaSpecs[*]"}]

  - metadata: {name: mpijob}
    spec:
      <<: *kubeflow
      kind: MPIJob
      podSets:
        - {from: spec.mpiReplicaSpecs.Launcher, name: launcher, template: .template}
        - {from: spec.mpiReplicaSpecs.Worker, name: worker, template: .template, count: {first: [.replicas, 0]}}

  - metadata: {name: volcano-job}
    spec:
      group: batch.volcano.sh
      kind: Job
      podSets:
        - from: spec.tasks[*]
          name: .name
          template: .template
          count: {first: [.replicas, 0]}
          minimum:
            first:
              - .minAvailable
              - if: {path: .partitionPolicy.minPartitions, in: ["", 0]}
                then: .replicas
                else: {product: [.partitionPolicy.minPartitions, .partitionPolicy.partitionSize]}
          subGroupSize: .partitionPolicy.partitionSize
          topology: {networkTopology: .partitionPolicy.networkTopology}
          notHonoured: [.dependsOn, .topologyPolicy]
      minimum: spec.minAvailable
      topology: {networkTopology: spec.networkTopology}
      volcanoQueue: spec.queue
      priorityClassName: spec.priorityClassName
      schedulerName: spec.schedulerName
      finished: {path: status.state.phase, in: [Completed, Failed, Aborted, Terminated]}
      nameLabel: volcano.sh/job-name
      podSetLabel: volcano.sh/task-spec

  - metadata: {name: kueue-workload}
    spec:
      group: kueue.x-k8s.io
      kind: Workload
      podSets:
        - from: spec.podSets[*]
          name: .name
          template: .template
          count: .count
          minimum: .minCount
          topologyRequest: .topologyRequest
      localQueue: spec.queueName
      priority: spec.priority
      runSeconds: spec.maximumExecutionTimeSeconds
      suspended: {path: spec.active, in: [false]}
      describesOwner: true
