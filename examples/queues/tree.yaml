# Shares the 32 GPUs of ../cluster.yaml. Use it instead of ../quotas.yaml. Jobs join a queue by their namespace.
#
#   serving       deserves 8, of which 4 are never lent
#   training      deserves 24
#     research    deserves 16, and gets three times vision's part of the spare GPUs
#     vision      deserves 8, and never has more than 16
apiVersion: berth.dev/v1
kind: Queue
metadata:
  name: serving
spec:
  namespaces: [serving]
  resources:
    - {name: nvidia.com/gpu, reserved: "4", deserved: "8"}
---
apiVersion: berth.dev/v1
kind: Queue
metadata:
  name: training
spec:
  resources:
    - {name: nvidia.com/gpu, deserved: "24"}
---
apiVersion: berth.dev/v1
kind: Queue
metadata:
  name: research
spec:
  parent: training
  weight: 3
  namespaces: [research]
  resources:
    - {name: nvidia.com/gpu, deserved: "16"}
---
apiVersion: berth.dev/v1
kind: Queue
metadata:
  name: vision
spec:
  parent: training
  namespaces: [vision]
  resources:
    - {name: nvidia.com/gpu, deserved: "8", limit: "16"}
