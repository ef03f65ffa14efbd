# Nine pods that each take a third of a T4, and only sleep.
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
      tolerations:
        - {key: sku, value: gpu}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 5000
