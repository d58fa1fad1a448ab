# After pods.yaml and gang.yaml, 15 GPUs are free, and this gang needs 16.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: finetune
  namespace: vision
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: vision
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: finetune
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: worker
          image: trainer:1.0
          resources:
            requests: {cpu: "64", memory: 512Gi}
            limits: {nvidia.com/gpu: 8}
