# The name of the Deployment and the Service. ztunnel connects to NAME.NAMESPACE.svc:15012, and the agent is
# NAME-agent. Change it only to put a second release in one namespace.
name: ambit

# Chooses the agent's folders and rights: aks, eks, gke, k3d, k3s, kind, microk8s, minikube, openshift or talos.
# Empty takes the usual ones, or GKE's if the cluster's version names it. docs/platforms.md says what each sets.
platform: ""

image:
  # Push the image where your nodes can pull from, with `make image`, and name it here.
  repository: ambit
  # Defaults to the chart's appVersion. It may end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
  # For example: [{name: registry-login}]
  pullSecrets: []

# These must agree with istiod and ztunnel. The server and the agent are given the same.
mesh:
  # Holds the mesh ConfigMap and the CA's Secret. Helm creates it if it is missing, and never deletes it.
  systemNamespace: istio-system
  # The Istio revision to act as. Empty is the revision named default.
  revision: ""
  # Never take a missing mesh ConfigMap for the default configuration, which would change every identity and lift the
  # root namespace's policies. Where there is no istiod, the first `helm install` or `helm upgrade` creates the ConfigMap
  # and leaves it to you. With `helm template`, create it yourself.
  requireConfig: true
  clusterID: Kubernetes
  clusterDomain: cluster.local
  # Pods here are never captured, and start even with the agent down. The release's namespace is always added.
  excludeNamespaces: [kube-system]
  dnsCapture: true
  ipv6: true
  # Patterns of runtime handlers whose pods cannot be captured.
  sandboxedHandlers: ["kata*", "runsc*", "gvisor*"]

# Several clusters in one mesh: docs/multicluster-setup.md.
multicluster:
  # Read the clusters that "ambit cluster join" or "istioctl create-remote-secret" has added. Each needs its own
  # mesh.clusterID. The server may then read every Secret of the system namespace.
  enabled: false

tls:
  # Empty: ambit signs its own certificate with the mesh's CA (cacerts or istio-ca-secret), and can be ztunnel's CA.
  # This needs no preparation and is safe beside istiod: ambit uses istiod's key and keeps it.
  # Otherwise: a kubernetes.io/tls Secret, in the release's namespace, with a certificate for NAME.NAMESPACE.svc that
  # chains to the mesh's root. ambit is then no CA, and without multicluster may read no Secret.
  secretName: ""
  # As a CA, whether ambit may create Secrets in the system namespace, to make a root when the mesh has none.
  # Turn it off once there is one.
  createRoot: true
  # The ConfigMap that holds the mesh's roots, as global.trustBundleName in Istio's charts.
  rootConfigMap: istio-ca-root-cert
  # As a CA with controllers, publish the roots in a ClusterTrustBundle too. The cluster must serve that kind.
  trustBundle: false
  # As a CA, more DNS names and IPs for ambit's own certificate.
  extraHosts: []

# Who may connect to port 15012 besides the agent, as NAMESPACE/SERVICE-ACCOUNT. The namespaces must exist.
accounts:
  ztunnel: [istio-system/ztunnel]
  # These may read everything.
  readers: []
  # Token audiences to accept. ztunnel's chart and the agent use istio-ca.
  audiences: [istio-ca]

controllers:
  # Allocate the addresses of ServiceEntries, write status conditions and, as a CA, renew a generated root:
  # true, false, or auto for true if `helm install` or `helm upgrade` finds no istiod. It is safe beside one.
  enabled: auto

log:
  # debug, info, warn or error
  level: info
  # text or json
  format: text

server:
  # With the autoscaler on, the least number.
  replicas: 2
  autoscaling:
    enabled: true
    maxReplicas: 5
    # Of the CPU request.
    targetCPUPercent: 80
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Move streams to new replicas, which would otherwise stay idle. The autoscaler needs it.
  # An unready replica also needs it, to hand its streams to one that is healthy.
  balance: true
  # On shutdown, streams are closed gradually over this long. The pod's grace period follows.
  drainSeconds: 10
  # node gives a proxy the policies that it enforces; mesh gives it all, as istiod does.
  policyScope: node
  # Refuse what a policy forbids, even where istiod lets it in. false serves exactly what istiod serves.
  strictPolicy: true
  # The longest wait for a batch of changes.
  debounceMax: 100ms
  # Serve Go's profiles on port 15014, to port-forwards only.
  pprof: false
  # The requests suit 20,000 pods and 500 proxies, and the limit 150,000 pods and 4,000 streams; see docs/performance.md.
  # GOMEMLIMIT is set to 90% of the memory limit, unless env has it.
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Other flags of `ambit serve`, for example: [--history-mib=128]
  extraArgs: []
  # As in a container, for example: [{name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.ops:4318"}]
  env: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  # Empty prefers nodes that have no other replica.
  affinity: {}
  # Added to a toleration of cni.istio.io/not-ready, without which a new cluster could not start the server.
  tolerations: []
  # Empty spreads the replicas over nodes and zones where it can.
  topologySpreadConstraints: []
  # Set runAsUser and runAsGroup to null where the platform assigns them. On OpenShift these two are left out.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}

# The admission webhooks, on port 15017: docs/webhook.md.
webhook:
  # null is true where ambit can set their caBundle: as a CA, with controllers.
  enabled: null
  # While no replica answers, Ignore admits policies and entries unchecked, and Fail refuses them. Pods are always admitted.
  failurePolicy: Ignore
  # Where ambit does not set it: the PEM roots of its certificate, or annotations such as cert-manager.io/inject-ca-from.
  caBundle: ""
  annotations: {}

# The node agent and CNI plugin, in place of istio-cni. It needs Kubernetes 1.30, and the release's namespace must
# admit privileged pods.
agent:
  enabled: false
  # The container runtime's folders of CNI configuration, CNI programs and network namespaces. Empty takes the
  # platform's, which are usually /etc/cni/net.d, /opt/cni/bin and /var/run/netns.
  cniConfDir: ""
  cniBinDir: ""
  cniNetnsDir: ""
  # false makes the plugin a Multus network, default/NETWORK, which only the pods that name it go through.
  # null is false on OpenShift, and true elsewhere.
  chained: null
  network: ambit-cni
  # A ResourceQuota that admits pods of priorityClassName to the namespace. null makes one on GKE, which needs it.
  resourceQuota: null
  # What to do with a pod that started uncaptured: in-place, label, delete or "off".
  repair: in-place
  # How often each pod's capture is checked.
  resync: 5s
  # Serves probes and metrics on the node's address. The agent also takes port 15016 of the node's loopback.
  healthPort: 15017
  # Confine each agent's writes to its own node. Turning it off later leaves the policy on pods for you to delete.
  admissionPolicy: true
  # Keep a token that can only read on each node. While an agent is down, pods outside the mesh then start, and
  # after an uninstall that the agent missed, the plugin removes itself. Without it, every new pod there waits.
  pluginToken: true
  # During an upgrade, new mesh pods wait on this many nodes at a time. Running pods are not affected.
  maxUnavailable: 1
  # GOMEMLIMIT is set to 90% of the memory limit, unless env has it.
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 256Mi}
  # Other flags of `ambit-agent`.
  extraArgs: []
  env: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: system-node-critical
  nodeSelector: {}
  affinity: {}
  tolerations: [{operator: Exists}]
  # Where SELinux is enforcing: {type: spc_t}. Empty is that on OpenShift.
  seLinuxOptions: {}

monitoring:
  # These two need the Prometheus Operator. Their labels are those that your Prometheus selects.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  grafanaDashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
