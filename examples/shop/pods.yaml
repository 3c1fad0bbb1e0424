# Nothing runs a Deployment here, so the pods are written out, with what a cluster
# would add: a node, an IP, readiness, and the annotation by which the node agent
# says that it has captured a pod's traffic.
apiVersion: v1
kind: Pod
metadata:
  name: frontend-1
  namespace: shop
  labels:
    app: frontend
  annotations:
    ambient.istio.io/redirection: enabled
spec:
  nodeName: node-1
  serviceAccountName: frontend
  containers:
    - name: frontend
      image: registry.example.com/shop/frontend
      ports:
        - {name: http, containerPort: 8080}
status:
  phase: Running
  podIP: 10.244.1.10
  conditions:
    - {type: Ready, status: "True"}
---
apiVersion: v1
kind: Pod
metadata:
  name: cart-1
  namespace: shop
  labels:
    app: cart
  annotations:
    ambient.istio.io/redirection: enabled
spec:
  nodeName: node-1
  serviceAccountName: cart
  containers:
    - name: cart
      image: registry.example.com/shop/cart
      ports:
        - {name: http, containerPort: 8080}
status:
  phase: Running
  podIP: 10.244.1.11
  conditions:
    - {type: Ready, status: "True"}
---
# Set Ready to "False" and proxies stop sending this pod traffic.
apiVersion: v1
kind: Pod
metadata:
  name: cart-2
  namespace: shop
  labels:
    app: cart
  annotations:
    ambient.istio.io/redirection: enabled
spec:
  nodeName: node-2
  serviceAccountName: cart
  containers:
    - name: cart
      image: registry.example.com/shop/cart
      ports:
        - {name: http, containerPort: 8080}
status:
  phase: Running
  podIP: 10.244.2.10
  conditions:
    - {type: Ready, status: "True"}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: shop
  labels:
    app: db
  annotations:
    ambient.istio.io/redirection: enabled
spec:
  nodeName: node-2
  serviceAccountName: db
  containers:
    - name: db
      image: registry.example.com/shop/db
      ports:
        - {name: tcp-sql, containerPort: 5432}
status:
  phase: Running
  podIP: 10.244.2.11
  conditions:
    - {type: Ready, status: "True"}
