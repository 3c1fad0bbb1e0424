{{- define "ambit.serverClusterRules" }}
- {apiGroups: [""], resources: [pods, services, namespaces, nodes], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
- {apiGroups: [security.istio.io], resources: [authorizationpolicies, peerauthentications], verbs: [list, watch]}
- {apiGroups: [networking.istio.io], resources: [serviceentries, workloadentries], verbs: [list, watch]}
- {apiGroups: [gateway.networking.k8s.io], resources: [gateways, gatewayclasses], verbs: [list, watch]}
{{- if include "ambit.controllers" . }}
- {apiGroups: [""], resources: [services/status], verbs: [get, patch]}
- {apiGroups: [security.istio.io], resources: [authorizationpolicies/status], verbs: [get, patch]}
- {apiGroups: [networking.istio.io], resources: [serviceentries/status, workloadentries/status], verbs: [get, patch]}
{{- end }}
{{- with include "ambit.trustBundle" . }}
- {apiGroups: [certificates.k8s.io], resources: [clustertrustbundles], resourceNames: [{{ quote . }}], verbs: [get, update]}
- {apiGroups: [certificates.k8s.io], resources: [clustertrustbundles], verbs: [create]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [istio.io/istiod-ca], verbs: [attest]}
{{- end }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - authorizationpolicies.security.istio.io
    - peerauthentications.security.istio.io
    - serviceentries.networking.istio.io
    - workloadentries.networking.istio.io
    - gateways.gateway.networking.k8s.io
    - gatewayclasses.gateway.networking.k8s.io
  verbs: [get]
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]} # for revisions and tags
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ include "ambit.globalName" . }}], verbs: [get]} # it owns the Leases and locks
{{- end }}

{{- define "ambit.serverNamespaceRules" }}
{{- $values := .root.Values }}
{{- $ca := not $values.tls.secretName }}
{{- if eq .namespace $values.mesh.systemNamespace }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "ambit.meshConfigMap" .root }}], verbs: [list, watch]}
{{- if include "ambit.multicluster" .root }}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]} # for remote clusters; RBAC cannot select by label
{{- end }}
{{- if $values.server.balance }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, update, delete]}
{{- end }}
{{- if include "ambit.controllers" .root }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [istio-ip-autoallocate], verbs: [get, update]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [istio-status-leader], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- if $ca }}
- {apiGroups: [""], resources: [secrets], resourceNames: [istio-ca-secret], verbs: [update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [istio-namespace-controller-election], verbs: [get]}
{{- end }}
{{- end }}
{{- if $ca }}
- {apiGroups: [""], resources: [secrets], resourceNames: [cacerts, istio-ca-secret], verbs: [get]}
{{- if $values.tls.createRoot }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}
{{- end }}
{{- if .hasNodeAccounts }}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- end }}
{{- if $ca }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "ambit.rootConfigMap" .root | quote }}], verbs: [get, update]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- if include "ambit.controllers" .root }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [istio-ca-crl], verbs: [get, update]}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" (list . "server") | nindent 4 }}
{{- $name := include "ambit.globalName" . }}
{{- include "ambit.grant" (dict "root" . "component" "server" "name" $name "rules" (include "ambit.serverClusterRules" .)) }}

{{- /* Each namespace that ambit touches, and whether a ztunnel or an agent runs there. */}}
{{- $namespaces := dict .Values.mesh.systemNamespace false }}
{{- range .Values.accounts.readers }}{{ $_ := set $namespaces (dir .) false }}{{ end }}
{{- range .Values.accounts.ztunnel }}{{ $_ := set $namespaces (dir .) true }}{{ end }}
{{- if .Values.agent.enabled }}{{ $_ := set $namespaces .Release.Namespace true }}{{ end }}
{{- range $namespace, $hasNodeAccounts := $namespaces }}
{{- with include "ambit.serverNamespaceRules" (dict "root" $ "namespace" $namespace "hasNodeAccounts" $hasNodeAccounts) }}
{{- include "ambit.grant" (dict "root" $ "component" "server" "name" $name "namespace" $namespace "rules" .) }}
{{- end }}
{{- end }}
