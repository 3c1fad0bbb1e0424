{{- if .Values.agent.enabled }}
{{- $platform := include "ambit.platform" . | fromYaml }}
{{- if and $platform.resourceQuota .Values.agent.priorityClassName }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ .Values.name }}-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" (list . "agent") | nindent 4 }}
spec:
  {{- /* It counts ztunnel's pods too, and is no limit: it only has to exist. */}}
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.agent.priorityClassName }}]}
{{- end }}
{{- if not $platform.chained }}
---
{{- /* With no spec, Multus finds the agent's file by the network's name. */}}
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: {{ $platform.network }}
  namespace: default
  labels:
    {{- include "ambit.labels" (list . "agent") | nindent 4 }}
{{- end }}
{{- if eq $platform.name "openshift" }}
{{- $rule := `- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}` }}
{{- include "ambit.grant" (dict "root" . "component" "agent" "name" (print .Values.name "-agent-scc") "namespace" .Release.Namespace "rules" $rule) }}
{{- end }}
{{- end }}
