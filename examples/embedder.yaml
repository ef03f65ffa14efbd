# Nine pods that each take a third of a T4.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedder
spec:
  replicas: 9
  selector:
    matchLabels: {app: embedder}
  template:
    metadata:
      labels: {app: embedder}
    spec:
      schedulerName: stowage
      containers:
        - name: main
          image: example.com/embedder
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 5000
