{{- /* Each value has its default here too, because --reuse-values can leave it out. */}}
{{- define "ambit.writesCABundle" -}}
{{ if and (include "ambit.controllers" .) (not .Values.tls.secretName) }}true{{ end }}
{{- end }}

{{- define "ambit.webhook" -}}
{{- $enabled := dig "enabled" nil (.Values.webhook | default dict) -}}
{{ if or $enabled (and (kindIs "invalid" $enabled) (include "ambit.writesCABundle" .)) }}true{{ end }}
{{- end }}

{{- define "ambit.webhookArgs" -}}
- --webhook-addr=:15017
- {{ print "--guard-image=" (include "ambit.image" . | fromYaml).image | quote }}
{{- if include "ambit.writesCABundle" . }}
- --webhook-config={{ include "ambit.globalName" . }}
{{- end }}
{{- end }}

{{- define "ambit.webhookMetadata" -}}
name: {{ include "ambit.globalName" . }}
labels:
  {{- include "ambit.labels" (list . "server") | nindent 2 }}
{{- with dig "annotations" nil (.Values.webhook | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "ambit.webhookClient" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: {{ $root.Values.name }}
    namespace: {{ quote $root.Release.Namespace }}
    port: 15017
    {{- /* Otherwise ambit writes one that only the API server knows, with the caBundle. */}}
    {{- if not (include "ambit.writesCABundle" $root) }}
    path: {{ last . }}
    {{- end }}
  {{- with dig "caBundle" "" ($root.Values.webhook | default dict) }}
  caBundle: {{ b64enc . }}
  {{- end }}
{{- end }}

{{- define "ambit.webhookRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  resourceNames: [{{ include "ambit.globalName" . }}]
  verbs: [get, update]
{{- end }}

{{- if include "ambit.webhook" . }}
{{- $webhook := .Values.webhook | default dict }}
{{- if and (include "ambit.writesCABundle" .) $webhook.caBundle }}
{{- fail "ambit keeps the webhooks' caBundle itself, as a CA with controllers.enabled; remove webhook.caBundle" }}
{{- else if not (or (include "ambit.writesCABundle" .) $webhook.caBundle $webhook.annotations) }}
{{- fail "the API server could not trust the webhook: ambit sets its caBundle only as a CA with controllers.enabled; otherwise give webhook.caBundle, or webhook.annotations for an injector" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "ambit.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: validate.ambit-mesh.io
    {{- include "ambit.webhookClient" (list . "/validate") | nindent 4 }}
    failurePolicy: {{ $webhook.failurePolicy | default "Ignore" }}
    timeoutSeconds: 5
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [security.istio.io], apiVersions: ["*"], resources: [authorizationpolicies, peerauthentications]}
      - {operations: [CREATE, UPDATE], apiGroups: [networking.istio.io], apiVersions: ["*"], resources: [serviceentries, workloadentries]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "ambit.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: pods.ambit-mesh.io
    {{- include "ambit.webhookClient" (list . "/pods") | nindent 4 }}
    {{- /* It must never keep a pod from being created, and is never asked about the mesh's own. */}}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    {{- $own := list "kube-system" .Release.Namespace .Values.mesh.systemNamespace }}
    {{- range .Values.accounts.ztunnel }}{{ $own = append $own (dir .) }}{{ end }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ uniq $own | toJson }}}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets]}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs]}
{{- if include "ambit.writesCABundle" . }}
{{- include "ambit.grant" (dict "root" . "component" "server" "name" (print (include "ambit.globalName" .) ".webhook") "rules" (include "ambit.webhookRules" .)) }}
{{- end }}
{{- end }}
