# For a GPU cluster that teams share through queues. docs/sharing.md gives the figures that it reaches.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      score:
        # Keeps idle GPUs, whole and shared, usable by the pods that the cluster usually gets.
        enabled:
          - {name: GPUFragmentation, weight: 2}
        # These spread pods, and would outvote it.
        disabled:
          - {name: NodeResourcesFit}
          - {name: NodeResourcesBalancedAllocation}
    pluginConfig:
      - name: BatchQueue
        args:
          # A team's earliest jobs are safe, however much its later ones borrow.
          borrowers: LatestJobs
          # Among teams that are near their share, evict whatever loses least work.
          shareTolerancePercent: 10
          # After two evictions, a job is a victim only as a last resort.
          evictionBudget: 2
          # Held room never idles while a preemptible job could use it.
          lendHeldRoomTo: SamePriority
          # An owed job reclaims, and seldom needs a hold. Each borrower's hold ends in evictions, so it is only a
          # guard against starvation.
          borrowerHoldAfterSeconds: 172800
          maxHolds: 1
