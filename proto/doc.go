// Package proto is the root of ambit's wire formats. The messages are in the
// packages beneath it: istio/workload and istio/security for what ztunnel is
// given, istio/workload/zds for the node's socket, and ambit/v1 for Enrollment.
//
// The Istio messages must agree with ztunnel's in every name, number and type.
// testdata/wire.tsv lists those, and a test holds the .proto files to it.
package proto
