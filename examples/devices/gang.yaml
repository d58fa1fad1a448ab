# Two workers that start together. Each gets two GPUs of at least 40 GiB, on one PCIe root.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-pair
  namespace: research
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.example.com
            count: 2
            selectors:
              - cel: {expression: 'device.capacity["gpu.example.com"].memory.compareTo(quantity("40Gi")) >= 0'}
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: pretrain
  namespace: research
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: research
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: pretrain
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: gpu-pair}
      containers:
        - name: worker
          image: trainer:1.0
          resources:
            requests: {cpu: "16", memory: 128Gi}
            claims: [{name: gpus}]
