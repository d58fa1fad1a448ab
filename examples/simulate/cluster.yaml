# Four nodes of eight GPUs, shared by three teams.
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: gpu-1}
    status: &eight-gpus
      allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
  - {metadata: {name: gpu-2}, status: *eight-gpus}
  - {metadata: {name: gpu-3}, status: *eight-gpus}
  - {metadata: {name: gpu-4}, status: *eight-gpus}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: language}
spec:
  weight: 2
  resources: [{name: nvidia.com/gpu, deserved: "16"}]
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: vision}
spec:
  resources: [{name: nvidia.com/gpu, deserved: "8"}]
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: notebooks}
spec:
  resources: [{name: nvidia.com/gpu, deserved: "8", limit: "8"}]
