{{- $server := .Values.server }}
{{- $this := list . "server" }}
{{- if $server.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Values.name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" $this | nindent 4 }}
spec:
  maxUnavailable: {{ $server.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ambit.selector" $this | nindent 6 }}
{{- end }}
{{- if $server.autoscaling.enabled }}
{{- if not $server.balance }}
{{- fail "server.autoscaling needs server.balance, or new replicas would get no streams" }}
{{- end }}
{{- if gt (int $server.replicas) (int $server.autoscaling.maxReplicas) }}
{{- fail "server.replicas is above server.autoscaling.maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Values.name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" $this | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Values.name }}}
  minReplicas: {{ $server.replicas }}
  maxReplicas: {{ $server.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $server.autoscaling.targetCPUPercent }}}
  {{- /* Streams take minutes to move, and each new replica reads the whole cluster, so one step at a time. */}}
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120
      policies: [{type: Pods, value: 1, periodSeconds: 180}]
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 600}]
{{- end }}
