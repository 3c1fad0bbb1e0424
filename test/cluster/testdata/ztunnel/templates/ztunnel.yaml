apiVersion: v1
kind: ServiceAccount
metadata: {name: ztunnel}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ztunnel}
spec:
  selector:
    matchLabels: {app: ztunnel}
  template:
    metadata:
      labels: {app: ztunnel, istio.io/dataplane-mode: none}
    spec:
      serviceAccountName: ztunnel
      tolerations: [{operator: Exists}]
      containers:
        - name: istio-proxy
          image: {{ .Values.hub }}/ztunnel:{{ .Values.tag }}
          args: [proxy, ztunnel]
          env:
            - {name: XDS_ADDRESS, value: {{ required "set xdsAddress" .Values.xdsAddress | quote }}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources: {requests: {cpu: 200m}}
          readinessProbe: {httpGet: {port: 15021}, periodSeconds: 1, timeoutSeconds: 10}
          securityContext: {capabilities: {add: [NET_ADMIN, SYS_ADMIN]}}
          volumeMounts:
            - {name: roots, mountPath: /var/run/secrets/istio}
            - {name: token, mountPath: /var/run/secrets/tokens}
            - {name: socket, mountPath: /var/run/ztunnel}
      volumes:
        - {name: roots, configMap: {name: istio-ca-root-cert}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: istio-token, audience: istio-ca}}]}}
        - {name: socket, hostPath: {path: /var/run/ztunnel, type: DirectoryOrCreate}}
