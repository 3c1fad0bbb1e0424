{{- /*
The mesh ConfigMap, for a mesh with no istiod. It is rendered only on a live cluster that lacks it, so
`helm template` never claims istiod's. As a hook it is no part of the release: no upgrade, rollback or
uninstall changes or deletes it.
*/}}
{{- $system := .Values.mesh.systemNamespace }}
{{- $name := include "ambit.meshConfigMap" . }}
{{- if and (include "ambit.requireMeshConfig" .) (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "ConfigMap" $system $name)) }}

{{- /* A mesh that has had a ConfigMap never gets the defaults: a renamed one is copied, and a deleted one stays missing. */}}
{{- $data := dict "mesh" "trustDomain: cluster.local\nrootNamespace: istio-system\n" }}
{{- if include "ambit.multicluster" . }}
{{- $_ := set $data "mesh" (print $data.mesh "serviceScopeConfigs:\n- {scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: \"true\"}}}\n") }}
{{- end }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace .Values.name | dig "metadata" "annotations" "ambit-mesh.io/mesh-config" "" }}
{{- $data = (lookup "v1" "ConfigMap" (dir .) (base .)).data }}
{{- end }}

{{- if and $data (include "ambit.noIstiod" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote $system }}
  {{- /* With these, Helm lets a later install of istiod, under its usual release name, take it over. */}}
  labels:
    app.kubernetes.io/managed-by: Helm
  annotations:
    meta.helm.sh/release-name: istiod{{ trimPrefix "istio" $name }}
    meta.helm.sh/release-namespace: {{ quote $system }}
    helm.sh/hook: pre-install,pre-upgrade
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
