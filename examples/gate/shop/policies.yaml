apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: cart, namespace: shop}
spec:
  selector:
    matchLabels: {app: cart}
  rules:
  - from:
    - source:
        principals: [cluster.local/ns/shop/sa/web]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: stock, namespace: shop}
spec:
  selector:
    matchLabels: {app: stock}
  action: DENY
  rules:
  - from:
    - source:
        principals: [cluster.local/ns/shop/sa/wbe]
    to:
    - operation:
        ports: ["80"]
