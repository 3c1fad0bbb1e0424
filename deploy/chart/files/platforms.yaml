# The defaults of the agent's values on each platform. One that is not listed has the usual ones.
usual:
  cniConfDir: /etc/cni/net.d
  cniBinDir: /opt/cni/bin
  cniNetnsDir: /var/run/netns
  chained: true
  network: ambit-cni
  resourceQuota: false
  seLinuxOptions: {}
gke:
  cniBinDir: /home/kubernetes/bin
  resourceQuota: true
k3d:
  cniConfDir: /var/lib/rancher/k3s/agent/etc/cni/net.d
  cniBinDir: /bin
k3s:
  cniConfDir: /var/lib/rancher/k3s/agent/etc/cni/net.d
  cniBinDir: /var/lib/rancher/k3s/data/cni
microk8s:
  cniConfDir: /var/snap/microk8s/current/args/cni-network
  cniBinDir: /var/snap/microk8s/current/opt/cni/bin
minikube:
  cniNetnsDir: /var/run/docker/netns
openshift:
  cniConfDir: /etc/cni/multus/net.d
  cniBinDir: /var/lib/cni/bin
  chained: false
  seLinuxOptions: {type: spc_t}
