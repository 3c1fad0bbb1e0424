{{- /* Only on a live cluster that lacks it: `helm template` must not claim a namespace that istiod may own. */}}
{{- $system := .Values.mesh.systemNamespace }}
{{- if and (ne $system .Release.Namespace) (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Namespace" "" $system)) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $system }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
