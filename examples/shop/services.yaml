# Each Service states its clusterIP, which an API server would allocate.
apiVersion: v1
kind: Service
metadata:
  name: frontend
  namespace: shop
spec:
  clusterIP: 10.96.0.20
  selector:
    app: frontend
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: cart
  namespace: shop
spec:
  clusterIP: 10.96.0.21
  selector:
    app: cart
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: db
  namespace: shop
spec:
  clusterIP: 10.96.0.22
  selector:
    app: db
  ports:
    - {name: tcp-sql, port: 5432, targetPort: tcp-sql}
