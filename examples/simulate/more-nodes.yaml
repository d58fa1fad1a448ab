# Two more nodes, which go to the vision team.
apiVersion: v1
kind: NodeList
items:
  - metadata: {name: gpu-5}
    status: &eight-gpus
      allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
  - {metadata: {name: gpu-6}, status: *eight-gpus}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: vision}
spec:
  resources: [{name: nvidia.com/gpu, deserved: "24"}]
