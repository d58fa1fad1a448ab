# A Deployment, which stands for its three pods, and a notebook that needs one GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: web:1.0
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: research
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: notebook
      image: notebook:1.0
      resources:
        requests: {cpu: "8", memory: 32Gi}
        limits: {nvidia.com/gpu: 1}
