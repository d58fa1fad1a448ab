# For a GPU cluster that teams share through queues. docs/sharing.md gives the figures that it reaches.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      score:
        enabled:
          - {name: NodeResourcesFit, weight: 5}
        disabled:
          - {name: NodeResourcesBalancedAllocation}
    pluginConfig:
      # Fills nodes, which keeps whole ones free for gangs.
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - {name: nvidia.com/gpu, weight: 10}
              - {name: cpu, weight: 1}
              - {name: memory, weight: 1}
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
