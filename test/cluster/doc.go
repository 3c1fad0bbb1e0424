// Package cluster follows the manual on a real cluster, with traffic running.
// Only `make e2e` starts the cluster.
package cluster
