{{- /* CEL for "this map is unchanged but for one key": (list FIELD KEY). */}}
{{- define "ambit.sameExcept" -}}
{{- $new := printf "object.metadata.?%s.orValue({})" (first .) }}
{{- $old := printf "oldObject.metadata.?%s.orValue({})" (first .) -}}
{{ $new }}.all(k, k == '{{ last . }}' || k in {{ $old }}) &&
{{ $old }}.all(k, k == '{{ last . }}' || object.metadata.?{{ first . }}[?k] == oldObject.metadata.?{{ first . }}[?k])
{{- end }}

{{- /* CEL for "these fields are unchanged": (list PARENT FIELD...). */}}
{{- define "ambit.same" -}}
{{- $parent := first . }}
{{- range $i, $field := rest . }}{{ if $i }} &&
{{ end }}object.{{ $parent }}.?{{ $field }} == oldObject.{{ $parent }}.?{{ $field }}{{ end }}
{{- end }}

{{- define "ambit.agentPolicy.pods" -}}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
validations:
  - message: an agent may write only to the pods of its own node
    expression: variables.node != '' && oldObject.spec.?nodeName.orValue('') == variables.node
  {{- if ne .Values.agent.repair "delete" }}
  - message: an agent may delete pods only when agent.repair is delete
    expression: request.operation != 'DELETE'
  {{- end }}
  - message: an agent may change only the annotation ambient.istio.io/redirection and the label cni.istio.io/uninitialized
    expression: |-
      request.operation == 'DELETE' || object.status == oldObject.status &&
      {{- include "ambit.same" (list "metadata" "finalizers" "ownerReferences" "generateName") | nindent 6 }} &&
      {{- include "ambit.sameExcept" (list "annotations" "ambient.istio.io/redirection") | nindent 6 }} &&
      {{- include "ambit.sameExcept" (list "labels" "cni.istio.io/uninitialized") | nindent 6 }}
{{- end }}

{{- define "ambit.agentPolicy.nodes" -}}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
validations:
  - message: an agent may write only to its own node
    expression: object.metadata.name == variables.node
  - message: an agent may only remove the taint cni.istio.io/not-ready
    expression: |-
      {{- include "ambit.same" (list "metadata" "labels" "annotations" "finalizers" "ownerReferences" "generateName") | nindent 6 }} &&
      {{- include "ambit.same" (list "spec" "podCIDR" "podCIDRs" "providerID" "unschedulable" "configSource" "externalID") | nindent 6 }} &&
      object.spec.?taints.orValue([]).all(t, t in oldObject.spec.?taints.orValue([])) &&
      oldObject.spec.?taints.orValue([]).all(t, t.key == 'cni.istio.io/not-ready' || t in object.spec.?taints.orValue([]))
{{- end }}

{{- define "ambit.agentPolicy.events" -}}
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
validations:
  - message: an agent's Event must give its own node as source.host
    expression: variables.node != '' && object.?source.?host.orValue('') == variables.node
  - message: an agent's Event must be about a pod or its own node
    expression: |-
      object.involvedObject.?kind.orValue('') == 'Pod' ||
      object.involvedObject.?kind.orValue('') == 'Node' && object.involvedObject.?name.orValue('') == variables.node
{{- end }}

{{- if and .Values.agent.enabled .Values.agent.admissionPolicy }}
{{- range $resource := list "pods" "nodes" "events" }}
{{- $name := printf "%s.agent-%s" (include "ambit.globalName" $) $resource }}
{{- $policy := include (print "ambit.agentPolicy." $resource) $ | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "ambit.labels" (list $ "agent") | nindent 4 }}
  {{- if eq $resource "pods" }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- toYaml $policy.resourceRules | nindent 6 }}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $.Values.name }}-agent'
  variables:
    {{- /* The API server takes this from the pod that the token is bound to. Other tokens have no node. */}}
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    {{- range $policy.validations }}
    - {{ set . "reason" "Forbidden" | toYaml | indent 6 | trim }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "ambit.labels" (list $ "agent") | nindent 4 }}
  {{- if eq $resource "pods" }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
