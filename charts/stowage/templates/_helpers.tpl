{{/* Names are fixed, because Stowage finds its own objects by name, and a cluster has room for only one that acts. */}}

{{- define "stowage.labels" -}}
app.kubernetes.io/name: stowage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "stowage.selector" -}}
app.kubernetes.io/name: stowage
app.kubernetes.io/component: controller
{{- end }}

{{- define "stowage.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "stowage.labels" . | nindent 2 }}
{{- end }}

{{- define "stowage.image" -}}
{{- $repository := required "Set image.repository to where you pushed the image." .Values.image.repository }}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) }}
{{- end }}

{{/* The text of the configuration file. */}}
{{- define "stowage.config" -}}
{{- if and .Values.config (kindIs "string" .Values.config) }}
{{- .Values.config }}
{{- else }}
{{- merge (dict "apiVersion" "stowage.dev/v1alpha1" "kind" "Config") (.Values.config | default dict) | toYaml }}
{{- end }}
{{- end }}

{{/* As JSON: the components that run, and the parts of permissions.yaml that they call for. */}}
{{- define "stowage.enabled" -}}
{{- $config := include "stowage.config" . | fromYaml }}
{{- with $config.Error }}{{ fail (printf "config is not a YAML mapping. Give a file with --set-file config=FILE. (%s)" .) }}{{ end }}
{{- $provider := get ($config.cloud | default dict) "provider" }}
{{- $names := get ($config.scheduler | default dict) "names" | default list }}
{{- $components := .Values.components | default (empty $provider | ternary (list "scheduler") (list "scheduler" "autoscaler")) }}
{{- if and (has "autoscaler" $components) (not $provider) }}
{{- fail "The autoscaler needs a cloud. Set cloud.provider in config." }}
{{- end }}
{{- $parts := $components }}
{{- if without $components "webhook" }}
  {{- $parts = append $parts "cluster" }}
  {{- $load := get ($config.scheduler | default dict) "load" }}
  {{- $weighsLoad := and (kindIs "map" $load) (ne (toString (get ($load | default dict) "enabled")) "false") }}
  {{- if or $weighsLoad (contains "\"cool\":" (toJson $config.rebalancer)) }}{{ $parts = append $parts "usage" }}{{ end }}
{{- end }}
{{- if and (has "webhook" $components) (has "colocation" $components) }}{{ $parts = append $parts "webhook+colocation" }}{{ end }}
{{- if and (has "scheduler" $components) (has "hami-scheduler" $names) }}{{ $parts = append $parts "takeover" }}{{ end }}
{{- if has "autoscaler" $components }}
  {{- /* A management cluster that is another has its own account. */}}
  {{- $elsewhere := get (get $config.cloud $provider | default dict) "kubeconfig" }}
  {{- if not $elsewhere }}{{ $parts = append $parts (printf "cloud/%s" $provider) }}{{ end }}
{{- end }}
{{- dict "components" $components "parts" $parts "webhook" (and (has "webhook" $components) (not .Values.dryRun)) | toJson }}
{{- end }}

{{/* The rules of the Role if `own` is true, and otherwise those of the ClusterRole. */}}
{{- define "stowage.rules" -}}
{{- $permissions := .root.Files.Get "permissions.yaml" | fromYaml }}
{{- $rules := list }}
{{- range (include "stowage.enabled" .root | fromJson).parts }}
  {{- range get $permissions . | default list }}
    {{- $verbs := $.root.Values.dryRun | ternary (without .verbs "create" "update" "patch" "delete") .verbs }}
    {{- if and $verbs (eq $.own (.own | default false)) }}
      {{- $rule := dict "apiGroups" (list (.group | default "")) "resources" .resources "verbs" $verbs }}
      {{- with .names }}{{ $_ := set $rule "resourceNames" . }}{{ end }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
{{- end }}
{{- uniq $rules | toYaml }}
{{- end }}
