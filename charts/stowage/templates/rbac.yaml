apiVersion: v1
kind: ServiceAccount
metadata:
  name: stowage
  {{- include "stowage.metadata" . | nindent 2 }}
  {{- $annotations := deepCopy .Values.serviceAccount.annotations }}
  {{- with .Values.aks.clientId }}{{ $_ := set $annotations "azure.workload.identity/client-id" . }}{{ end }}
  {{- with .Values.eks.roleArn }}{{ $_ := set $annotations "eks.amazonaws.com/role-arn" . }}{{ end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $own := eq $kind "Role" }}
{{- /* The namespace is in the name so that a trial can stand beside an installation. */}}
{{- $name := $own | ternary "stowage" (printf "stowage:%s" $.Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if $own }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "stowage.labels" $ | nindent 4 }}
rules:
  {{- include "stowage.rules" (dict "root" $ "own" $own) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if $own }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "stowage.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: stowage, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
