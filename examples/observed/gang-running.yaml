# The pods of gang.yaml, as a platform reports them once they have started where Berth said.
apiVersion: v1
kind: Pod
metadata:
  name: train-0
  namespace: research
  uid: 5b0c1c1e-7d54-4a39-9a0e-000000000000
  labels:
    scheduling.x-k8s.io/pod-group: train
spec:
  nodeName: gpu-b1
  containers:
    - name: worker
      image: trainer:1.0
      resources:
        requests: {cpu: "64", memory: 512Gi}
        limits: {nvidia.com/gpu: 8}
status:
  phase: Running
---
apiVersion: v1
kind: Pod
metadata:
  name: train-1
  namespace: research
  uid: 5b0c1c1e-7d54-4a39-9a0e-000000000001
  labels:
    scheduling.x-k8s.io/pod-group: train
spec:
  nodeName: gpu-b2
  containers:
    - name: worker
      image: trainer:1.0
      resources:
        requests: {cpu: "64", memory: 512Gi}
        limits: {nvidia.com/gpu: 8}
status:
  phase: Running
