{{- /* Not in crds/, whose files Helm installs whether or not they are wanted. */}}
{{- $wanted := .Values.crds }}
{{- $components := (include "stowage.enabled" . | fromJson).components }}
{{- if has "capacity" $components }}{{ $wanted = append $wanted "CapacityReport" }}{{ end }}
{{- if has "colocation" $components }}{{ $wanted = concat $wanted (list "NodeMetric" "ClusterColocationProfile") }}{{ end }}
{{- if .Values.agent.enabled }}{{ $wanted = concat $wanted (list "NodeMetric" "Device" "NodeResourceTopology") }}{{ end }}
{{- $known := list "all" }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
  {{- $crd := $.Files.Get $path | fromYaml }}
  {{- $kind := $crd.spec.names.kind }}
  {{- $known = append $known $kind }}
  {{- if and (or (has $kind $wanted) (has "all" $wanted)) (not $.Values.dryRun) }}
    {{- $foreign := false }}
    {{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
      {{- /* It is ours only if this release made it, and nobody has written over it since. */}}
      {{- $marks := .metadata.annotations | default dict }}
      {{- $release := list (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
      {{- $foreign = not (deepEqual $release (list $.Release.Namespace $.Release.Name)) }}
      {{- range .metadata.managedFields }}
        {{- $theirs := not (or (hasPrefix "helm" .manager) (eq .manager "kube-apiserver")) }}
        {{- if and $theirs (hasKey (.fieldsV1 | default dict) "f:spec") }}{{ $foreign = true }}{{ end }}
      {{- end }}
    {{- else }}
      {{- /* `helm template` looks nothing up, but may have been told what the cluster serves. */}}
      {{- range $crd.spec.versions }}
        {{- if $.Capabilities.APIVersions.Has (printf "%s/%s/%s" $crd.spec.group .name $kind) }}{{ $foreign = true }}{{ end }}
      {{- end }}
    {{- end }}
    {{- if not $foreign }}
      {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
      {{- $_ := set $crd.metadata "annotations" (merge $keep ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range .Values.crds }}
  {{- if not (has . $known) }}{{ fail (printf "crds: there is no %s. Choose from %s." . (join ", " $known)) }}{{ end }}
{{- end }}
