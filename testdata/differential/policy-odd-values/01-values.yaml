# Values at the edge of what parses.
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop, labels: {app: web}}
spec: {nodeName: node-1, containers: [{name: app, image: app}]}
status: {phase: Running, podIP: 10.0.0.1, podIPs: [{ip: 10.0.0.1}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ports, namespace: shop}
spec: {rules: [{to: [{operation: {ports: ["+80", "080", " 81", "", "65535", "65536", "*"]}}]}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ips, namespace: shop}
spec: {rules: [{from: [{source: {ipBlocks: ["::ffff:10.0.0.1", "::ffff:10.0.0.0/120", "fe80::1%eth0", "10.0.0.1/33", "10.0.0.1/", "010.0.0.1", "", "::/0"]}}]}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: patterns, namespace: shop}
spec: {rules: [{from: [{source: {namespaces: ["", "**", "*a*", "a*b"], principals: ["spiffe://td/ns/a/sa/b"]}}, {source: {serviceAccounts: ["a/b/c", "/a", "a/", "*"]}}, {source: {}}]}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: when, namespace: shop}
spec: {action: DENY, rules: [{when: [{key: source.trustDomain, values: [td]}, {key: connection.sni, values: [a]}]}, {when: [{key: remote.ip, values: [10.0.0.1]}]}, {to: [{operation: {}}]}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: when-allow, namespace: shop}
spec: {rules: [{when: [{key: source.trustDomain, values: [td]}]}, {when: [{key: "request.headers[a]"}]}]}
