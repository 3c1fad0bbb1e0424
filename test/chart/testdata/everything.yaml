image: {tag: test, pullSecrets: [{name: login}]}
mesh: {revision: blue, clusterDomain: corp.test, excludeNamespaces: [kube-system, ops], ipv6: false}
tls: {createRoot: false, trustBundle: true, extraHosts: [ambit.example.test, 192.0.2.1]}
accounts: {ztunnel: [proxies/ztunnel], readers: [ops/viewer], audiences: [istio-ca, other]}
log: {format: json}
server:
  replicas: 3
  disruptionBudget: {maxUnavailable: 25%}
  policyScope: mesh
  strictPolicy: false
  pprof: true
  extraArgs: [--history-mib=32]
  env: [{name: GOGC, value: "150"}]
  podLabels: {team: mesh}
  podAnnotations: {owner: mesh}
  nodeSelector: {pool: system}
  tolerations: [{key: dedicated, operator: Exists}]
  affinity: &affinity
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
  topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {team: mesh}}}]
agent:
  enabled: true
  repair: delete
  cniBinDir: /home/kubernetes/bin
  maxUnavailable: 10%
  env: [{name: GOGC, value: "50"}]
  affinity: *affinity
  seLinuxOptions: {type: spc_t}
monitoring:
  podMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  grafanaDashboard: {enabled: true}
