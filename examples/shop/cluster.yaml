# A small shop: frontend calls cart, and cart calls db.
#
#   ambit serve --manifests examples/shop
#   ambit get workloads --watch
#
# Edit any of these files while ambit runs, and the change is sent at once.

# This label puts every pod of the namespace in the ambient mesh.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    istio.io/dataplane-mode: ambient
---
# A node's topology labels become the locality of its pods.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels:
    topology.kubernetes.io/region: region-1
    topology.kubernetes.io/zone: region-1a
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels:
    topology.kubernetes.io/region: region-1
    topology.kubernetes.io/zone: region-1b
