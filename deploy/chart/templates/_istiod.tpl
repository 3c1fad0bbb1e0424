{{- /* Not empty if the chart is rendered on a live cluster, and that has no istiod. */}}
{{- define "ambit.noIstiod" -}}
{{- $none := not (empty (lookup "v1" "Namespace" "" "kube-system")) }}
{{- range concat ((lookup "apps/v1" "Deployment" .Values.mesh.systemNamespace "").items | default list) ((lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "").items | default list) }}
{{- if has (dig "metadata" "labels" "app" "" .) (list "istiod" "sidecar-injector") }}{{ $none = false }}{{ end }}
{{- end }}
{{- if $none }}true{{ end }}
{{- end }}

{{- /* The name of the ClusterTrustBundle, if one is published. */}}
{{- define "ambit.trustBundle" -}}
{{- if .Values.tls.trustBundle }}
{{- if or .Values.tls.secretName (not (include "ambit.controllers" .)) }}{{ fail "tls.trustBundle needs controllers.enabled=true, and no tls.secretName" }}{{ end }}
{{- $name := include "ambit.rootConfigMap" . -}}
istio.io:istiod-ca:{{ eq $name "istio-ca-root-cert" | ternary "root-cert" $name }}
{{- end }}
{{- end }}

{{- /* Not empty if the server runs with --controllers. */}}
{{- define "ambit.controllers" -}}
{{- $enabled := dig "controllers" "enabled" "auto" .Values.AsMap | toString }}
{{- if eq $enabled "auto" }}{{ include "ambit.noIstiod" . }}{{ else if eq $enabled "true" }}true{{ end }}
{{- end }}
