// Package cluster runs a real Kubernetes cluster on one Linux machine, as root,
// and leaves the machine as it found it.
//
//	the program          forwards signals, and ends when its parent does
//	└ supervisor         owns the temporary folder and the cgroups, and removes them
//	  └ the program      again, in network, PID and mount namespaces with no way out
//	    ├ etcd, kube-apiserver, kube-controller-manager, kube-scheduler, CoreDNS
//	    ├ node-1         containerd, kubelet and kube-proxy: see node/boot.sh
//	    └ node-2
//
// The kernel kills every process of a PID namespace when the first one ends, so
// nothing outlives the program, however it ends. The only way in is a port on the
// machine's loopback, which leads to the API server.
//
// The API server refuses privileged containers. The runtime would give them a
// writable /proc/sys and /sys, which are the machine's.
package cluster
