apiVersion: apps/v1
kind: DaemonSet
metadata: {name: client}
spec:
  selector:
    matchLabels: {app: client}
  updateStrategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: client}
    spec:
      containers:
        - name: client
          image: $PROBE
          args: [call, /calls/$(NAMESPACE)]
          resources: {requests: {cpu: 25m}}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: TARGETS, value: "$TARGETS"}
          volumeMounts: [{name: calls, mountPath: /calls}]
      volumes: [{name: calls, hostPath: {path: /var/log/calls, type: DirectoryOrCreate}}]
