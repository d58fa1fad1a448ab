# Four nodes of eight GPUs in two racks, and two nodes without. The taint keeps other work off the GPUs.
apiVersion: v1
kind: Node
metadata:
  name: gpu-a1
  labels:
    kubernetes.io/hostname: gpu-a1
    example.com/rack: a
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a2
  labels:
    kubernetes.io/hostname: gpu-a2
    example.com/rack: a
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b1
  labels:
    kubernetes.io/hostname: gpu-b1
    example.com/rack: b
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b2
  labels:
    kubernetes.io/hostname: gpu-b2
    example.com/rack: b
spec:
  taints:
    - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels:
    kubernetes.io/hostname: cpu-1
    example.com/rack: a
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-2
  labels:
    kubernetes.io/hostname: cpu-2
    example.com/rack: b
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
