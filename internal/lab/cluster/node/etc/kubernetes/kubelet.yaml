apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
clusterDomain: cluster.local
clusterDNS: [{{ .Gateway }}]
# Nothing but the cluster can reach the node.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# Fail rather than write a sysctl.
protectKernelDefaults: true
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volume-plugins
# The machine's swap, disk and memory are not the node's to manage, and an image that is removed cannot be pulled again.
failSwapOn: false
failCgroupV1: false
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
