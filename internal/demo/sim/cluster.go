// Package sim simulates a Kubernetes cluster, for the demo and the benchmark.
package sim
