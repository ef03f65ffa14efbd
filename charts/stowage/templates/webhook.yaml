{{- $enabled := include "stowage.enabled" . | fromJson }}
{{- if $enabled.webhook -}}
# These are empty until Stowage is ready to answer, and fills them in. They belong to the release so that they go with
# it: a registration that outlived its server could stop pods from being created.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stowage
  labels:
    {{- include "stowage.labels" . | nindent 4 }}
{{- if has "colocation" $enabled.components }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: stowage
  labels:
    {{- include "stowage.labels" . | nindent 4 }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: stowage-webhook
  {{- include "stowage.metadata" . | nindent 2 }}
{{- end }}
