# An ambient Istio, cut down to what `ambit check --install` reads. Tests replace the comments that start with @.
apiVersion: apps/v1
kind: Deployment
metadata: {name: istiod, namespace: istio-system, labels: {app: istiod}}
spec:
  selector: {matchLabels: {app: istiod}}
  template:
    metadata: {labels: {app: istiod}}
    spec:
      containers:
        - name: discovery
          image: registry.example:5000/pilot:1.29.6-distroless
          args: [discovery, --monitoringAddr=:15014, --log_as_json, --domain, cluster.local]
          env:
            - {name: REVISION, value: default}
            - {name: CLUSTER_ID, value: Kubernetes}
            - {name: PILOT_ENABLE_AMBIENT, value: "true"}
            - {name: CA_TRUSTED_NODE_ACCOUNTS, value: istio-system/ztunnel}
            - {name: VENDOR_TOKEN, value: hush}
            # @istiod
          volumeMounts: [{name: key, mountPath: /etc/cacerts}]
      volumes: [{name: key, secret: {secretName: cacerts, optional: true}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ztunnel, namespace: istio-system, labels: {app.kubernetes.io/name: ztunnel, app.kubernetes.io/version: 1.28.3}}
spec:
  selector: {matchLabels: {app: ztunnel}}
  template:
    metadata: {labels: {app: ztunnel}}
    spec:
      serviceAccountName: ztunnel
      containers:
        - name: istio-proxy
          image: registry.example/ztunnel@sha256:0123
          env:
            - {name: XDS_ADDRESS, value: "istiod.istio-system.svc:15012"}
            - {name: CA_ADDRESS, value: "istiod.istio-system.svc:15012"}
            - {name: ISTIO_META_CLUSTER_ID, value: Kubernetes}
            # @ztunnel
          volumeMounts:
            - {name: roots, mountPath: /var/run/secrets/istio}
            - {name: token, mountPath: /var/run/secrets/tokens}
            - {name: socket, mountPath: /var/run/ztunnel}
      volumes:
        - {name: roots, configMap: {name: istio-ca-root-cert}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token, audience: istio-ca}}]}}
        - {name: socket, hostPath: {path: /var/run/ztunnel}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: istio-cni-node, namespace: istio-system, labels: {k8s-app: istio-cni-node}}
spec:
  selector: {matchLabels: {app: cni}}
  template:
    metadata: {labels: {app: cni}}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{effect: NoSchedule, operator: Exists}, {effect: NoExecute, operator: Exists}]
      containers:
        - name: install-cni
          image: registry.example/install-cni:1.29.6
          envFrom: [{configMapRef: {name: istio-cni-config}}]
          volumeMounts:
            - {name: conf, mountPath: /host/etc/cni/net.d}
            - {name: bin, mountPath: /host/opt/cni/bin}
            - {name: netns, mountPath: /host/var/run/netns}
      volumes:
        - {name: conf, hostPath: {path: /etc/cni/net.d}}
        - {name: bin, hostPath: {path: /opt/cni/bin}}
        - {name: netns, hostPath: {path: /var/run/netns}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: istio-cni-config, namespace: istio-system}
data:
  AMBIENT_ENABLED: "true"
  AMBIENT_DNS_CAPTURE: "true"
  AMBIENT_IPV6: "true"
  EXCLUDE_NAMESPACES: kube-system
  REPAIR_REPAIR_PODS: "true"
  AMBIENT_ENABLEMENT_SELECTOR: |
    - namespaceSelector: {matchLabels: {istio.io/dataplane-mode: ambient}}
      podSelector: {matchExpressions: [{key: istio.io/dataplane-mode, operator: NotIn, values: [none]}]}
    - podSelector: {matchLabels: {istio.io/dataplane-mode: ambient}}
  # @cni
---
apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data:
  meshNetworks: "networks: {}"
  mesh: |
    trustDomain: shop.example
    # @mesh
---
apiVersion: v1
kind: Secret
metadata: {name: istio-ca-secret, namespace: istio-system, annotations: {copy: hush}}
stringData: {ca-key.pem: hush}
