# The cluster of docs/walkthrough.md, in the middle of its incident: web cannot call cart.
#
#   ambit serve --manifests examples/incident/cluster.yaml
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {istio.io/dataplane-mode: ambient}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  namespace: shop
  labels: {app: web, service.istio.io/workload-name: web}
  annotations: {ambient.istio.io/redirection: enabled}
spec: {nodeName: node-1, serviceAccountName: web}
status: {phase: Running, podIP: 10.244.1.10, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: cart-1
  namespace: shop
  labels: {app: cart, service.istio.io/workload-name: cart}
  annotations: {ambient.istio.io/redirection: enabled}
spec: {nodeName: node-1, serviceAccountName: cart}
status: {phase: Running, podIP: 10.244.1.11, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: cart-2
  namespace: shop
  labels: {app: cart, service.istio.io/workload-name: cart}
  annotations: {ambient.istio.io/redirection: enabled}
spec: {nodeName: node-2, serviceAccountName: cart}
status: {phase: Running, podIP: 10.244.2.10, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop, labels: {istio.io/use-waypoint: waypoint}}
spec: {clusterIP: 10.96.0.5, selector: {app: cart}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: cart, namespace: shop}
spec:
  selector: {matchLabels: {app: cart}}
  rules:
    - from: [{source: {principals: [cluster.local/ns/shop/sa/web]}}]
      to: [{operation: {ports: ["8080"]}}]
---
# The waypoint, with the Service and the pod that istiod has made for it.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: waypoint, namespace: shop}
spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}
status: {addresses: [{value: 10.96.0.99}]}
---
apiVersion: v1
kind: Service
metadata: {name: waypoint, namespace: shop, labels: {gateway.istio.io/managed: istio.io-mesh-controller}}
spec: {clusterIP: 10.96.0.99, selector: {gateway.networking.k8s.io/gateway-name: waypoint}, ports: [{name: mesh, port: 15008}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: waypoint
  namespace: shop
  labels:
    gateway.istio.io/managed: istio.io-mesh-controller
    gateway.networking.k8s.io/gateway-name: waypoint
    istio.io/dataplane-mode: none
spec: {nodeName: node-2, serviceAccountName: waypoint}
status: {phase: Running, podIP: 10.244.2.99, conditions: [{type: Ready, status: "True"}]}
