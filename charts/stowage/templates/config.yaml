apiVersion: v1
kind: ConfigMap
metadata:
  name: stowage-config
  {{- include "stowage.metadata" . | nindent 2 }}
data:
  stowage.yaml: {{ include "stowage.config" . | toJson }}
