# Two nodes whose GPUs a driver offers in slices, and a class for all of that driver's devices.
apiVersion: v1
kind: Node
metadata:
  name: large
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: small
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: large-gpus
spec:
  driver: gpu.example.com
  nodeName: large
  pool: {name: large, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {model: {string: h100}, resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-1
      attributes: {model: {string: h100}, resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-2
      attributes: {model: {string: h100}, resource.kubernetes.io/pcieRoot: {string: "pci0000:01"}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-3
      attributes: {model: {string: h100}, resource.kubernetes.io/pcieRoot: {string: "pci0000:01"}}
      capacity: {memory: {value: 80Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: small-gpus
spec:
  driver: gpu.example.com
  nodeName: small
  pool: {name: small, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes: {model: {string: l4}, resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}}
      capacity: {memory: {value: 24Gi}}
    - name: gpu-1
      attributes: {model: {string: l4}, resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}}
      capacity: {memory: {value: 24Gi}}
    - name: gpu-2
      attributes: {model: {string: l4}, resource.kubernetes.io/pcieRoot: {string: "pci0000:01"}}
      capacity: {memory: {value: 24Gi}}
    - name: gpu-3
      attributes: {model: {string: l4}, resource.kubernetes.io/pcieRoot: {string: "pci0000:01"}}
      capacity: {memory: {value: 24Gi}}
