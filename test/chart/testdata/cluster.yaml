apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {istio.io/dataplane-mode: ambient}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ops}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: proxies}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: restricted, labels: {pod-security.kubernetes.io/enforce: restricted}}}
  - apiVersion: v1
    kind: Node
    metadata: {name: node-1}
    spec:
      taints: [{key: cni.istio.io/not-ready, effect: NoSchedule}, {key: dedicated, value: shop, effect: NoSchedule}]
  - apiVersion: v1
    kind: Node
    metadata: {name: node-2}
    spec:
      taints: [{key: cni.istio.io/not-ready, effect: NoSchedule}, {key: dedicated, value: shop, effect: NoSchedule}]
  # Stand-ins for the Prometheus Operator's definitions.
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: podmonitors.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {kind: PodMonitor, plural: podmonitors}
      versions:
        - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: prometheusrules.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {kind: PrometheusRule, plural: prometheusrules}
      versions:
        - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  # And for Multus's.
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
    spec:
      group: k8s.cni.cncf.io
      scope: Namespaced
      names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions}
      versions:
        - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
