apiVersion: stowage.dev/v1alpha1
kind: Config
autoscaler:
  scaleDown: {unneededFor: 30s}
cloud:
  provider: sandbox
nodeGroups:
  - name: t4
    max: 10
    pricePerHour: 0.526
    nodeSelector: {agentpool: t4}
    template:
      allocatable: {cpu: 3860m, memory: 24Gi, pods: 110}
      gpus: {count: 1, model: Tesla T4, memoryMiB: 15360}
  - name: a100
    max: 2
    pricePerHour: 3.673
    nodeSelector: {agentpool: a100}
    instanceType: Standard_NC24ads_A100_v4
