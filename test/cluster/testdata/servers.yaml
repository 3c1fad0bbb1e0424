apiVersion: v1
kind: Service
metadata: {name: server}
spec:
  selector: {app: server}
  ports: [{name: tcp, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  replicas: 2
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector: {matchLabels: {app: server}}
      containers:
        - name: server
          image: $PROBE
          args: [serve]
          # With no request, it would get no CPU while another pod starts on a busy machine.
          resources: {requests: {cpu: 25m}}
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10}
          # As in any Deployment that is to drop nothing: callers must hear that it is leaving.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
