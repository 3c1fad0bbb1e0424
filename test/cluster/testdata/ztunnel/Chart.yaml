apiVersion: v2
name: ztunnel
description: Runs the probe's stand-in for ztunnel, where Istio's chart is not at hand
version: 1.0.0
