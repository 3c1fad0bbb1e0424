// Package node tests ambit-agent and ambit-cni as processes on a node that is a
// network namespace, between a real API server and "ambit serve". The test plays
// the container runtime and kubelet, and a scripted peer speaks ZDS.
//
// These tests show each behaviour once on a real kernel. The order of effects, their
// timing and what must not happen are tested in agent/internal/reconcile.
package node
