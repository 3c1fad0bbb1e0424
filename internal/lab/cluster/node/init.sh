# Runs a node's programs, once boot.sh has confined it. As the first process, it also reaps orphans.
set -euo pipefail

# With cgroup v2, a cgroup that has processes cannot hand controllers to its children.
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
	mkdir /sys/fs/cgroup/init
	echo 1 >/sys/fs/cgroup/init/cgroup.procs
	echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
fi

until ip link show eth0 &>/dev/null; do sleep 0.1; done
ip link set lo up
ip address add {{ .IP }}/24 dev eth0
ip link set eth0 up
ip route add default via {{ .Gateway }}
ip route add unreachable {{ .PodCIDR }}
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd --config /etc/containerd/config.toml &
until [[ -S /run/containerd/containerd.sock ]]; do
	kill -0 $!
	sleep 0.1
done
ctr --namespace=k8s.io images import /pause.tar
kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubeconfig --node-ip {{ .IP }} &
kube-proxy --config /etc/kubernetes/kube-proxy.yaml &
# The node ends with the first of them.
wait -n
