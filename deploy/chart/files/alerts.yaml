# Prometheus rules for ambit. docs/alerts.md says what to do about each.
groups:
  - name: ambit
    rules:
      - alert: AmbitDown
        expr: absent(ambit_ready == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No ambit replica is ready, or none is being scraped.
          description: New pods cannot join the mesh. Look at the replicas' pods and at /readyz, which gives the reason.

      - alert: AmbitReplicaUnready
        expr: ambit_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no new streams."
          description: Its /readyz gives the reason, such as a kind that it may not list.

      - alert: AmbitWatchStale
        expr: ambit_watch_staleness_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} may be {{ $value | humanizeDuration }} behind the cluster."
          description: It goes on serving what it last saw. Check the API server and the way to it; /readyz has the error.

      - alert: AmbitRemoteClusterStale
        expr: ambit_remote_cluster_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not read the cluster {{ $labels.remote }} for {{ $value | humanizeDuration }}."
          description: Proxies keep its last known endpoints, and local changes go on. Run "ambit status" for the error.

      - alert: AmbitChangeUnacknowledged
        expr: ambit_oldest_unacknowledged_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.instance }} has owed an answer for {{ $value | humanizeDuration }}."
          description: Its node runs on old config. Run "ambit status" to name the node, and look at its ztunnel.

      - alert: AmbitPushLatencyHigh
        expr: histogram_quantile(0.99, sum without (stage) (rate(ambit_push_latency_seconds_bucket{stage="total"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Changes take {{ $value | humanizeDuration }} to be acknowledged to {{ $labels.instance }}, at p99."
          description: Find the slow stage on the dashboard. For ack, look at the slowest nodes; for the others, at the replica's CPU.

      - alert: AmbitConfigRejected
        expr: ambit_rejecting_streams > 0
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.instance }} rejects some config."
          description: What it rejected is not in force on its node. Run "ambit status" for the node, the resources and the reason.

      - alert: AmbitNodeWithoutProxy
        expr: >-
          min by (job, namespace) (sum without (served) (ambit_meshed_nodes) and ambit_ready == 1)
          - sum by (job, namespace) (ambit_meshed_nodes{served="true"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes have meshed pods, and no proxy on any replica."
          description: Their pods have no traffic, or run on old config. Run "ambit status" to name them, and look at their ztunnels.

      - alert: AmbitClientsEvicted
        expr: increase(ambit_evictions_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps closing the streams of clients that fall behind."
          description: Search its log for "closing a stream", which names the node and the bound.

      - alert: AmbitFailingClosed
        expr: max by (job, namespace) (ambit_closed_findings) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: ambit is refusing traffic or holding config back, because of input that it cannot read, find or confirm.
          description: Run "ambit status" for each object or replica, its effect and the fix.

      - alert: AmbitAgentDown
        # An agent that never started has no metrics. A PodMonitor, the pods' annotations and kube-state-metrics each show it.
        expr: >-
          ambit_agent_ready == 0
          or up{job="ambit-agent"} == 0
          or up{app_kubernetes_io_name="ambit", app_kubernetes_io_component="agent"} == 0
          or kube_daemonset_status_number_unavailable{daemonset=~"ambit.*-agent"} > 0
          unless changes(kube_daemonset_status_updated_number_scheduled[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A node has no agent that is ready.
          description: New mesh pods may be waiting there, and an upgrade has stopped. Look at the agent's pod, or roll back.

      - alert: AmbitPodStartedUncaptured
        expr: increase(ambit_agent_repairs_total{fault="slipped_through"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A mesh pod started without the plugin on {{ $labels.instance }}."
          description: Until it was repaired, its traffic had no mutual TLS and no policy. The pod has an Event.

      - alert: AmbitAgentPluginUnprotected
        expr: ambit_agent_cni_own_file == 0 and ambit_agent_ready == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The plugin is not in a file of the agent's own on {{ $labels.instance }}."
          description: A pod can start uncaptured when the primary CNI rewrites its file. The agent's log has the reason.

      - alert: AmbitAgentMeshConfigUnusable
        expr: max by (job, namespace) (ambit_agent_mesh_config_unusable) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Node agents cannot use the mesh ConfigMap.
          description: They keep the last good text. Run "ambit check" for the cause.

      - alert: AmbitFindings
        expr: max by (job, namespace, code) (ambit_findings) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Some configuration does not do what it seems to: {{ $labels.code }}."
          description: Run "ambit check" for each object, its effect and the fix.

      - alert: AmbitCertificatesRefused
        expr: rate(ambit_certificates_refused_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing certificate requests."
          description: A workload with no certificate cannot use the mesh. The replica's log names the caller and the reason.

      - alert: AmbitServingCertificateExpiring
        expr: (ambit_certificate_expiry_timestamp_seconds{certificate="serving"} > 0) - time() < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The serving certificate of {{ $labels.instance }} has less than six hours left."
          description: After that no proxy can connect. Renew its files, or the CA's chain if ambit is the CA.

      - alert: AmbitCAExpiring
        expr: (ambit_certificate_expiry_timestamp_seconds{certificate="chain"} > 0) - time() < 30 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The CA's chain on {{ $labels.instance }} has less than 30 days left."
          description: When it expires, all mutual TLS in the mesh fails. Put a new chain in the CA's Secret.
