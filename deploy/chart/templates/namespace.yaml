{{- /* Only on a live cluster that lacks it: `helm template` must not claim a namespace that istiod may own. */}}
{{- $system := .Values.mesh.systemNamespace }}
{{- if and (ne $system .Release.Namespace) (lookup "v1" "Namespace" "" "kube-system") (not (lookup "v1" "Namespace" "" $system)) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $system }}
  annotations:
    {{- /* A hook, so that it comes before the mesh ConfigMap and is never deleted. */}}
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
{{- end }}
