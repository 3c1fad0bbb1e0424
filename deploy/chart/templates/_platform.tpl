{{/* The agent's values that depend on the platform, as YAML. One that is set wins over the platform's. */}}
{{- define "ambit.platform" -}}
{{- $name := .Values.platform | default (ternary "gke" "" (contains "-gke" .Capabilities.KubeVersion.Version)) }}
{{- $platforms := .Files.Get "files/platforms.yaml" | required "the chart lacks files/platforms.yaml" | fromYaml }}
{{- $settings := $platforms.usual }}
{{- range $layer := list (get $platforms $name | default dict) .Values.agent }}
{{- range $key := keys $settings }}
{{- $value := get $layer $key }}
{{- if or $value (kindIs "bool" $value) }}{{ $_ := set $settings $key $value }}{{ end }}
{{- end }}
{{- end }}
{{- set $settings "name" $name | toYaml }}
{{- end }}
