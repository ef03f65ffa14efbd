apiVersion: v2
name: stowage
description: A scheduler and node autoscaler for shared GPUs, built on one placement engine
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [gpu, scheduler, autoscaler, hami]
