{{/* The helpers that concern one component take (list $ "server") or (list $ "agent"). */}}

{{- define "ambit.selector" -}}
app.kubernetes.io/name: ambit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ambit.labels" -}}
{{- $root := first . -}}
{{ include "ambit.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* A pod's metadata. The mesh's own pods stay out of the mesh, whatever podLabels say. */}}
{{- define "ambit.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
{{- $labels := dict "istio.io/dataplane-mode" "none" "sidecar.istio.io/inject" "false" -}}
labels:
  {{- merge $labels (include "ambit.labels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 2 }}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" ($values.healthPort | default 15014 | int | toString) }}
annotations:
  {{- merge (dict) ($values.podAnnotations | default dict) $scrape | toYaml | nindent 2 }}
{{- end }}

{{- define "ambit.scheduling" -}}
{{- $values := get (first .).Values (last .) -}}
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with $values.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "ambit.imageName" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "ambit.image" -}}
image: {{ include "ambit.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A name for objects outside the release's namespace, which other releases cannot share. */}}
{{- define "ambit.globalName" -}}
{{ .Values.name }}.{{ .Release.Namespace }}
{{- end }}

{{- define "ambit.host" -}}
{{ .Values.name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "ambit.meshConfigMap" -}}
istio{{ if not (has .Values.mesh.revision (list "" "default")) }}-{{ .Values.mesh.revision }}{{ end }}
{{- end }}

{{/* These values have their defaults here too, because --reuse-values can leave them out. */}}
{{- define "ambit.requireMeshConfig" -}}
{{ if dig "requireConfig" true .Values.mesh }}true{{ end }}
{{- end }}

{{- define "ambit.multicluster" -}}
{{ if dig "enabled" false (.Values.multicluster | default dict) }}true{{ end }}
{{- end }}

{{- define "ambit.rootConfigMap" -}}
{{ .Values.tls.rootConfigMap | default "istio-ca-root-cert" }}
{{- end }}

{{/* The flags on which the server and the agent must agree. */}}
{{- define "ambit.sharedArgs" -}}
{{- $mesh := .Values.mesh -}}
- --system-namespace={{ $mesh.systemNamespace }}
{{- with $mesh.revision }}
- --revision={{ . }}
{{- end }}
{{- if include "ambit.requireMeshConfig" . }}
- --require-mesh-config
{{- end }}
- {{ print "--cluster-id=" $mesh.clusterID | quote }}
- --exclude-namespaces={{ append $mesh.excludeNamespaces .Release.Namespace | uniq | join "," }}
- --dns-capture={{ $mesh.dnsCapture }}
- --ipv6={{ $mesh.ipv6 }}
- {{ print "--sandboxed-handlers=" (join "," $mesh.sandboxedHandlers) | quote }}
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
{{- end }}

{{/*
A component's env, given its values. Go's limit leaves a tenth of the container's
for what Go does not count: the program itself, and socket buffers.
*/}}
{{- define "ambit.env" -}}
{{- $limit := dig "limits" "memory" "" (.resources | default dict) -}}
{{- range .env }}{{ if eq .name "GOMEMLIMIT" }}{{ $limit = "" }}{{ end }}{{ end -}}
{{- if $limit }}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $number := regexFind "^[0-9.]+(e[+]?[0-9]+)?" (toString $limit) }}
{{- $unit := get $units (trimPrefix $number (toString $limit)) }}
{{- if not (and $number $unit) }}
{{- fail (printf "resources.limits.memory is %v; give a size such as 512Mi or 1Gi" $limit) }}
{{- end }}
- name: GOMEMLIMIT
  value: {{ mulf $number $unit 0.9 | int64 | quote }}
{{- end }}
{{- with .env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/*
A role and its binding: (dict "root" $ "component" C "name" N "rules" YAML), with "namespace" for a Role,
and "accounts" if it is not for the component's own.
*/}}
{{- define "ambit.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "ambit.labels" (list $.root $.component) | nindent 4 }}
  {{- if $.keep }}
  annotations:
    helm.sh/resource-policy: keep
    {{- /* For "ambit uninstall", when no workload is left to name it. */}}
    ambit-mesh.io/image: {{ include "ambit.imageName" $.root | quote }}
  {{- end }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
  {{- range $.accounts | default (list (print $.root.Values.name (ternary "-agent" "" (eq $.component "agent")))) }}
  - kind: ServiceAccount
    name: {{ . }}
    namespace: {{ quote $.root.Release.Namespace }}
  {{- end }}
{{- else }}
rules:
  {{- trim $.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
