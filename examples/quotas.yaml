# Each team is sure of its share of the GPUs, and may borrow what the other leaves unused.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: research
  namespace: research
spec:
  min: {cpu: "192", memory: 1536Gi, nvidia.com/gpu: 20}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: vision
  namespace: vision
spec:
  min: {cpu: "192", memory: 1536Gi, nvidia.com/gpu: 12}
  max: {nvidia.com/gpu: 24}
