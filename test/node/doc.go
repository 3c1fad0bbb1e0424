// Package node tests "ambit agent" and ambit-cni as processes on a node that is a
// network namespace, between a real API server and "ambit serve". The test plays
// the container runtime and kubelet, and a scripted peer speaks ZDS.
package node
