# Repeated hosts, odd addresses, and entries with no address or no labels.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: web, namespace: shop}
spec: {selector: {matchLabels: {app: web}}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {clusterIP: 10.96.1.1, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: twice, namespace: shop}
spec: {hosts: [a.example.com, a.example.com, B.example.com], addresses: [192.0.2.1, 192.0.2.1, "::ffff:192.0.2.2", 0.0.0.0/0], resolution: STATIC, ports: [{name: tcp, number: 80}],
  endpoints: [{address: 10.0.1.1, serviceAccount: first}, {address: 10.0.1.1, serviceAccount: second}, {address: "unix:///run/a.sock"}, {network: far}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: zone, namespace: shop}
spec: {hosts: [z.example.com], addresses: ["fe80::1%eth0"], resolution: STATIC, endpoints: [{address: "fe80::2%eth0"}]}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: no-labels, namespace: shop}
spec: {address: 10.0.2.1}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: empty-labels, namespace: shop}
spec: {address: 10.0.2.2, labels: {}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: no-address, namespace: shop}
spec: {network: far, labels: {app: web, networking.istio.io/tunnel: "a,http"}}
