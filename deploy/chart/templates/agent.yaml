{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $this := list . "agent" }}
{{- $platform := include "ambit.platform" . | fromYaml }}
{{- $otherNetns := not (has (clean $platform.cniNetnsDir) (list "/var/run/netns" "/run/netns")) }}
{{- if not (has "istio-ca" .Values.accounts.audiences) }}
{{- fail "the agent's token is for istio-ca, which accounts.audiences lacks" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Values.name }}-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "ambit.labels" $this | nindent 4 }}
spec:
  {{- /* Two agents cannot share a node's sockets and ports. */}}
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $agent.maxUnavailable }}}
  {{- /* An agent that fails soon after it is ready stops the rollout too. */}}
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "ambit.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "ambit.podMetadata" $this | nindent 6 }}
    spec:
      serviceAccountName: {{ .Values.name }}-agent
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- include "ambit.scheduling" $this | nindent 6 }}
      tolerations:
        {{- prepend ($agent.tolerations | default list) (dict "key" "cni.istio.io/not-ready" "operator" "Exists") | toYaml | nindent 8 }}
      containers:
        - name: agent
          {{- include "ambit.image" . | nindent 10 }}
          command: [/usr/local/bin/ambit-agent]
          args:
            - --node=$(NODE_NAME)
            - --server={{ include "ambit.host" . }}:15012
            - --ca-file=/var/run/secrets/istio/root-cert.pem
            - --token-file=/var/run/secrets/tokens/istio-token
            - --socket=/var/run/ambit/cni.sock
            - --zds-socket=/var/run/ztunnel/ztunnel.sock
            - --state-dir=/var/lib/ambit
            - --proc=/host/proc
            - --host-root=/host
            - {{ print "--cni-conf-dir=/host" $platform.cniConfDir | quote }}
            - {{ print "--cni-bin-dir=/host" $platform.cniBinDir | quote }}
            {{- if not $platform.chained }}
            - --cni-network={{ $platform.network }}
            {{- end }}
            - --resync={{ $agent.resync }}
            - --repair={{ $agent.repair }}
            - --daemonset={{ .Release.Namespace }}/{{ .Values.name }}-agent
            {{- if dig "pluginToken" true $agent }}
            - --plugin-account={{ .Values.name }}-cni
            {{- end }}
            - --http-addr=127.0.0.1:15016
            - --health-addr=[$(POD_IP)]:{{ $agent.healthPort }}
            {{- include "ambit.sharedArgs" . | nindent 12 }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- include "ambit.env" $agent | trim | nindent 12 }}
          ports:
            - {name: http-monitoring, containerPort: {{ $agent.healthPort }}}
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
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- /* The runtime's default profile hides the namespaces of the host's processes. */}}
            appArmorProfile: {type: Unconfined}
            {{- with $platform.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN # to write rules and routes
                - SYS_ADMIN # to enter a pod's network namespace
                - SYS_PTRACE # to find that of a running pod, in /proc
                - DAC_OVERRIDE # for CNI folders that root does not own
          volumeMounts:
            - {name: roots, mountPath: /var/run/secrets/istio, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/tokens, readOnly: true}
            {{- /* The plugin is told of these two, so their paths are the host's. */}}
            - {name: cni-socket, mountPath: /var/run/ambit}
            - {name: state, mountPath: /var/lib/ambit}
            - {name: zds-socket, mountPath: /var/run/ztunnel}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            {{- /* Runtimes name this folder either way. */}}
            - {name: netns, mountPath: /host/var/run/netns, mountPropagation: HostToContainer}
            - {name: netns, mountPath: /host/run/netns, mountPropagation: HostToContainer}
            {{- if $otherNetns }}
            - {name: runtime-netns, mountPath: {{ print "/host" $platform.cniNetnsDir | quote }}, mountPropagation: HostToContainer}
            {{- end }}
            - {name: cni-conf, mountPath: {{ print "/host" $platform.cniConfDir | quote }}}
            - {name: cni-bin, mountPath: {{ print "/host" $platform.cniBinDir | quote }}}
      volumes:
        - name: roots
          {{- /* The server may be what writes it, and the agent must run without the server. */}}
          configMap: {name: {{ include "ambit.rootConfigMap" . | quote }}, optional: true}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: istio-token, audience: istio-ca, expirationSeconds: 43200}
        - name: proc
          hostPath: {path: /proc, type: Directory}
        {{- $folders := dict "cni-socket" "/var/run/ambit" "state" "/var/lib/ambit" "zds-socket" "/var/run/ztunnel" "netns" "/var/run/netns" "cni-conf" $platform.cniConfDir "cni-bin" $platform.cniBinDir }}
        {{- if $otherNetns }}{{ $_ := set $folders "runtime-netns" $platform.cniNetnsDir }}{{ end }}
        {{- range $name, $path := $folders }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
