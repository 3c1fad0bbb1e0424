# The pods of cart let in only their waypoint, and the waypoint lets in only web.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: cart, namespace: shop}
spec:
  selector: {matchLabels: {app: cart}}
  rules:
    - from: [{source: {principals: [cluster.local/ns/shop/sa/waypoint]}}]
      to: [{operation: {ports: ["8080"]}}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: cart-callers, namespace: shop}
spec:
  targetRefs: [{group: "", kind: Service, name: cart}]
  rules:
    - from: [{source: {principals: [cluster.local/ns/shop/sa/web]}}]
