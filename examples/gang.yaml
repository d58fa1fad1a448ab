# Two workers that start together or not at all, within one rack. The Job stands for its pods.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
  namespace: research
  annotations:
    berth.dev/required-topology: example.com/rack
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: research
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: train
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
