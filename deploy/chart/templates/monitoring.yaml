{{- define "ambit.monitoringMetadata" -}}
{{- $root := first . -}}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- merge (include "ambit.labels" (list $root "monitoring") | fromYaml) ((last .).labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
{{- range $component := ternary (list "server" "agent") (list "server") .Values.agent.enabled }}
{{- $suffix := ternary "-agent" "" (eq $component "agent") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Values.name }}{{ $suffix }}
  {{- include "ambit.monitoringMetadata" (list $ $monitoring.podMonitor) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ambit.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: http-monitoring
      interval: {{ $monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: ambit{{ $suffix }}}
{{- end }}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Values.name }}
  {{- include "ambit.monitoringMetadata" (list . $monitoring.prometheusRule) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-grafana-dashboard
  {{- include "ambit.monitoringMetadata" (list . $monitoring.grafanaDashboard) | nindent 2 }}
data:
  ambit.json: |
    {{- .Files.Get "files/grafana-dashboard.json" | required "the chart lacks files/grafana-dashboard.json" | trim | nindent 4 }}
{{- end }}
