{{- define "ambit.agentClusterRules" }}
- {apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [get]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if eq .Values.agent.repair "delete" }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- end }}

{{- if .Values.agent.enabled }}
{{- $agent := print .Values.name "-agent" }}
{{- $plugin := ternary (list (print .Values.name "-cni")) (list) (dig "pluginToken" true .Values.agent) }}
{{- /*
A stopping agent reads its DaemonSet to tell an upgrade from an uninstall, and on an uninstall
takes its annotation off the pods that it releases. Helm deletes everything at once, so the
account, those two permissions and the policy that confines the second are kept. So is the
plugin's account, whose loss tells the nodes that ambit is gone: a rollback must not delete it.
*/}}
{{- range prepend $plugin $agent }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "ambit.labels" (list $ "agent") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- $rule := printf `- {apiGroups: [apps], resources: [daemonsets], resourceNames: [%s], verbs: [get]}` $agent }}
{{- include "ambit.grant" (dict "root" . "component" "agent" "name" $agent "namespace" .Release.Namespace "rules" $rule "keep" true "accounts" (prepend $plugin $agent)) }}

{{- $name := print (include "ambit.globalName" .) ".agent" }}
{{- $rule = `- {apiGroups: [""], resources: [pods/status], verbs: [patch]}` }}
{{- include "ambit.grant" (dict "root" . "component" "agent" "name" (print $name "-pods") "rules" $rule "keep" true) }}
{{- include "ambit.grant" (dict "root" . "component" "agent" "name" $name "rules" (include "ambit.agentClusterRules" .)) }}
{{- $rule = printf `- {apiGroups: [""], resources: [configmaps], resourceNames: [%s], verbs: [get]}` (include "ambit.meshConfigMap" .) }}
{{- include "ambit.grant" (dict "root" . "component" "agent" "name" $name "namespace" .Values.mesh.systemNamespace "rules" $rule) }}

{{- range $plugin }}
{{- $rule = printf `- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [%s], verbs: [create]}` . }}
{{- include "ambit.grant" (dict "root" $ "component" "agent" "name" (print $agent "-token") "namespace" $.Release.Namespace "rules" $rule) }}
{{- $rule = `- {apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [get]}` }}
{{- include "ambit.grant" (dict "root" $ "component" "agent" "name" (print (include "ambit.globalName" $) ".cni") "rules" $rule "accounts" $plugin) }}
{{- end }}
{{- end }}
