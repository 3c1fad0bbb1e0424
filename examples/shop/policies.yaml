# Refuse plaintext throughout the namespace.
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  name: strict
  namespace: shop
spec:
  mtls:
    mode: STRICT
---
# Only frontend may call cart.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: cart
  namespace: shop
spec:
  selector:
    matchLabels:
      app: cart
  rules:
    - from:
        - source:
            principals: [cluster.local/ns/shop/sa/frontend]
---
# Only cart may call db, and only on its SQL port. db runs on node-2, so
# `ambit get policies --node node-1` does not show this policy.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: db
  namespace: shop
spec:
  selector:
    matchLabels:
      app: db
  rules:
    - from:
        - source:
            principals: [cluster.local/ns/shop/sa/cart]
      to:
        - operation:
            ports: ["5432"]
