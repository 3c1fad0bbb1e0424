apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/kubeconfig}
mode: iptables
clusterCIDR: 10.244.0.0/16
oomScoreAdj: 0
# The size of the conntrack table is the machine's. Zero leaves it alone.
conntrack: {maxPerCore: 0, min: 0}
