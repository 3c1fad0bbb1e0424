apiVersion: v2
name: ambit
description: The config distribution server for an Istio ambient mesh, and its node agent
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [istio, ambient, ztunnel, xds, cni]
