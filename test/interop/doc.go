// Package interop runs stock ztunnel against ambit's server, CA, agent and plugin,
// on two nodes that are network namespaces. It needs root, and ZTUNNEL naming a
// ztunnel program, and is no part of CI. With ISTIOD it also runs istiod as the CA.
package interop
