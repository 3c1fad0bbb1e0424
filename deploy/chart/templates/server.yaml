{{- $server := .Values.server }}
{{- $this := list . "server" }}
{{- $host := include "ambit.host" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Values.name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" $this | nindent 4 }}
  {{- if include "ambit.requireMeshConfig" . }}
  {{- /* The next upgrade reads this: see mesh-config.yaml. */}}
  annotations:
    ambit-mesh.io/mesh-config: {{ .Values.mesh.systemNamespace }}/{{ include "ambit.meshConfigMap" . }}
  {{- end }}
spec:
  {{- if not $server.autoscaling.enabled }}
  replicas: {{ $server.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "ambit.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "ambit.podMetadata" $this | nindent 6 }}
    spec:
      serviceAccountName: {{ .Values.name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $server.drainSeconds 25 }}
      {{- include "ambit.scheduling" $this | nindent 6 }}
      tolerations:
        {{- prepend ($server.tolerations | default list) (dict "key" "cni.istio.io/not-ready" "operator" "Exists") | toYaml | nindent 8 }}
      topologySpreadConstraints:
        {{- with $server.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "ambit.selector" $this | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- /* Nodes with no zone label would otherwise be left out of the spread. */}}
      {{- if not $server.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ambit.selector" $this | nindent 20 }}
      {{- end }}
      securityContext:
        {{- /* OpenShift assigns the user, and refuses a pod that names one. */}}
        {{- $security := $server.podSecurityContext | default dict }}
        {{- if and (eq (.Values.platform | default "") "openshift") (eq (int $security.runAsUser) 65532) }}
        {{- $security = omit $security "runAsUser" "runAsGroup" }}
        {{- end }}
        {{- toYaml $security | nindent 8 }}
      containers:
        - name: ambit
          {{- include "ambit.image" . | nindent 10 }}
          args:
            - serve
            - --xds-addr=127.0.0.1:15010
            - --tls-addr=:15012
            {{- /* Every address: probes come to the pod's, and a port-forward to the dashboard comes to loopback. */}}
            - --http-addr=:15014
            {{- if .Values.tls.secretName }}
            - --tls-cert-file=/etc/ambit/tls/tls.crt
            - --tls-key-file=/etc/ambit/tls/tls.key
            {{- else }}
            - --ca
            - {{ concat (list $host (print $host "." .Values.mesh.clusterDomain)) .Values.tls.extraHosts | join "," | print "--tls-hosts=" | quote }}
            {{- if ne (include "ambit.rootConfigMap" .) "istio-ca-root-cert" }}
            - --ca-root-configmap={{ include "ambit.rootConfigMap" . }}
            {{- end }}
            {{- end }}
            - --ztunnel-accounts={{ join "," .Values.accounts.ztunnel }}
            - --agent-accounts={{ if .Values.agent.enabled }}{{ .Release.Namespace }}/{{ .Values.name }}-agent{{ end }}
            - --reader-accounts={{ join "," .Values.accounts.readers }}
            - {{ print "--token-audiences=" (join "," .Values.accounts.audiences) | quote }}
            {{- if $server.balance }}
            - --balance
            - --balance-group={{ .Values.name }}-{{ sha256sum .Release.Namespace | trunc 8 }}
            {{- end }}
            {{- if include "ambit.multicluster" . }}
            - --multicluster
            {{- end }}
            - --owner={{ include "ambit.globalName" . }}
            {{- if include "ambit.controllers" . }}
            - --controllers
            {{- end }}
            {{- if include "ambit.trustBundle" . }}
            - --ca-trust-bundle
            {{- end }}
            {{- if include "ambit.webhook" . }}
            {{- include "ambit.webhookArgs" . | nindent 12 }}
            {{- end }}
            - --drain={{ $server.drainSeconds }}s
            - --policy-scope={{ $server.policyScope }}
            - --strict-policy={{ $server.strictPolicy }}
            - --debounce-max={{ $server.debounceMax }}
            - --pprof={{ $server.pprof }}
            - {{ print "--cluster-domain=" .Values.mesh.clusterDomain | quote }}
            {{- include "ambit.sharedArgs" . | nindent 12 }}
            {{- range $server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "ambit.env" $server | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: tls-xds, containerPort: 15012}
            - {name: http-monitoring, containerPort: 15014}
            {{- if include "ambit.webhook" . }}
            - {name: https-webhook, containerPort: 15017}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http-monitoring}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http-monitoring}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http-monitoring}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
          {{- /* The Service forgets the pod first, so that drained streams resume elsewhere. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources:
            {{- toYaml $server.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- with .Values.tls.secretName }}
          volumeMounts:
            - {name: tls, mountPath: /etc/ambit/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ quote . }}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" $this | nindent 4 }}
spec:
  selector:
    {{- include "ambit.selector" $this | nindent 4 }}
  ports:
    - {name: tls-xds, port: 15012, targetPort: tls-xds}
    - {name: http-monitoring, port: 15014, targetPort: http-monitoring}
    {{- if include "ambit.webhook" . }}
    - {name: https-webhook, port: 15017, targetPort: https-webhook}
    {{- end }}
