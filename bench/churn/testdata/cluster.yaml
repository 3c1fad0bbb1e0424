# One of everything that ambit reads. No recording may have "hunter2" in it, and no
# anonymized one "acme", "wombat" or the public addresses.
apiVersion: v1
kind: ConfigMap
metadata: {name: istio, namespace: istio-system}
data:
  meshNetworks: "# hunter2"
  mesh: |
    trust_domain: acme.example
    defaultConfig: {proxyMetadata: {TOKEN: hunter2}}
    discoverySelectors:
      - matchLabels: {acme.example/team: wombat}
      - matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [istio-system]}]
    serviceEntryVisibility:
      policies: [{visibility: NAMESPACE, matchingRules: [{namespaceSelector: {matchLabels: {acme: private}}}]}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hunter2, namespace: istio-system}
---
apiVersion: v1
kind: Namespace
metadata:
  name: acme-shop
  labels: {acme.example/team: wombat, istio.io/dataplane-mode: ambient, istio.io/use-waypoint: acme-gate}
  annotations: {owner: hunter2, networking.istio.io/traffic-distribution: PreferClose}
---
apiVersion: v1
kind: Node
metadata: {name: acme-node, labels: {topology.kubernetes.io/zone: acme-1a, rack: hunter2}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: acme-vm}
handler: kata-acme
---
apiVersion: v1
kind: Pod
metadata:
  name: wombat-7d4b9c-x2x4z
  generateName: wombat-7d4b9c-
  namespace: acme-shop
  labels: {app: wombat, pod-template-hash: 7d4b9c}
  annotations: {ambient.istio.io/redirection: enabled, note: hunter2-first}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: wombat-7d4b9c, uid: acme-uid, controller: true}]
spec:
  nodeName: acme-node
  serviceAccountName: wombat
  containers:
    - name: wombat
      image: hunter2
      args: [proxy, hunter2]
      env: [{name: DISABLE_ENVOY, value: hunter2}]
      ports: [{name: http-acme, containerPort: 8080}]
status: {phase: Running, podIP: 10.244.0.1, message: hunter2, conditions: [{type: Ready, status: "True", message: hunter2}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: acme-mailer
  namespace: acme-shop
  labels: {app: acme-mailer}
  annotations:
    sidecar.istio.io/status: hunter2
    traffic.sidecar.istio.io/excludeOutboundPorts: "25,587"
    traffic.sidecar.istio.io/excludeOutboundIPRanges: 203.0.113.0/24
spec:
  nodeName: acme-node
  containers: [{name: acme, image: hunter2}]
  initContainers:
    - name: istio-proxy
      image: hunter2
      restartPolicy: Always
      args: [proxy, sidecar, --token, hunter2]
      securityContext: {runAsUser: 1337, runAsGroup: 1337}
      env: [{name: ISTIO_META_DNS_CAPTURE, value: "true"}, {name: TOKEN, value: hunter2}]
status: {phase: Running, podIP: 10.244.0.2}
---
apiVersion: v1
kind: Service
metadata: {name: wombat, namespace: acme-shop, labels: {owner: hunter2}}
spec: {clusterIP: 10.96.1.1, selector: {app: wombat}, ports: [{name: http-acme, port: 80, targetPort: http-acme}]}
---
apiVersion: v1
kind: Service
metadata: {name: acme-gate, namespace: acme-shop, labels: {gateway.istio.io/managed: istio.io-mesh-controller}}
spec: {clusterIP: 10.96.1.2, ports: [{name: mesh, port: 15008}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: wombat-1, namespace: acme-shop, labels: {kubernetes.io/service-name: wombat}}
addressType: IPv4
ports: [{name: http-acme, port: 8080}]
endpoints:
  - {addresses: [10.244.0.1], targetRef: {kind: Pod, namespace: acme-shop, name: wombat-7d4b9c-x2x4z}}
  - {addresses: [203.0.113.7], hostname: hunter2, conditions: {ready: false}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: istio-waypoint, annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY/15088}}
spec: {controllerName: istio.io/mesh-controller, description: hunter2}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: acme-gate, namespace: acme-shop, labels: {istio.io/waypoint-for: all}}
spec:
  gatewayClassName: istio-waypoint
  listeners:
    - {name: mesh, port: 15008, protocol: HBONE, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {acme.example/team: wombat}}}}}
status: {addresses: [{type: Hostname, value: acme-gate.acme-shop.svc.cluster.local}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: wombat, namespace: acme-shop, annotations: {note: hunter2}}
spec:
  selector: {matchLabels: {app: wombat}}
  rules:
    - from: [{source: {principals: [acme.example/ns/acme-shop/sa/wombat], ipBlocks: [203.0.113.0/24]}}]
      to: [{operation: {ports: ["8080"]}}]
      when: [{key: source.namespace, values: [acme-*]}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: acme-http, namespace: acme-shop}
spec:
  action: DENY
  rules:
    - to: [{operation: {paths: [/hunter2]}}]
      when: [{key: "request.headers[x-key]", notValues: [hunter2]}]
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: wombat, namespace: acme-shop}
spec: {selector: {matchLabels: {app: wombat}}, mtls: {mode: STRICT}, portLevelMtls: {"8080": {mode: PERMISSIVE}}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: acme-empty, namespace: acme-shop}
spec: {selector: {matchLabels: {}}, mtls: {mode: STRICT}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: acme-bank, namespace: acme-shop}
spec:
  hosts: [bank.acme.example]
  addresses: [203.0.113.9]
  resolution: STATIC
  ports: [{name: tls, number: 443, protocol: TLS}]
  workloadSelector: {labels: {app: acme-bank}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: acme-vm, namespace: acme-shop}
spec: {address: 203.0.113.10, labels: {app: acme-bank}, ports: {tls: 8443}, serviceAccount: wombat, locality: acme/acme-1a}
