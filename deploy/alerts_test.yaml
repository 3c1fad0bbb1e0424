# For "promtool test rules". Each case fires one alert and no other. Time starts at zero, with a sample a minute.
rule_files: [chart/files/alerts.yaml]
tests:
  - name: AmbitDown
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitDown"}', value: 1}]

  - name: AmbitDown, with nothing scraped
    interval: 1m
    input_series:
      - {series: 'up', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitDown"}', value: 1}]

  - name: AmbitReplicaUnready
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x20}
      - {series: 'ambit_ready{instance="b"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="AmbitReplicaUnready"}', value: 1}]

  - name: AmbitRemoteClusterStale
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_remote_cluster_age_seconds{remote="east"}', values: 0+60x10}
      - {series: 'ambit_remote_cluster_age_seconds{remote="west"}', values: 0 30 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitRemoteClusterStale"}', value: 1}]

  - name: AmbitWatchStale
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_watch_staleness_seconds', values: 0+60x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitWatchStale"}', value: 1}]

  - name: AmbitChangeUnacknowledged
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_oldest_unacknowledged_seconds', values: 0+60x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{labels: '{alertname="AmbitChangeUnacknowledged"}', value: 1}]

  - name: AmbitPushLatencyHigh
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_push_latency_seconds_bucket{stage="total", le="1"}', values: 0+95x20}
      - {series: 'ambit_push_latency_seconds_bucket{stage="total", le="2"}', values: 0+100x20}
      - {series: 'ambit_push_latency_seconds_bucket{stage="total", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="AmbitPushLatencyHigh"}', value: 1}]

  - name: AmbitConfigRejected
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_rejecting_streams', values: 0 1x39}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="AmbitConfigRejected"}', value: 1}]

  - name: AmbitNodeWithoutProxy
    interval: 1m
    input_series:
      - {series: 'ambit_ready{instance="a"}', values: 1x40}
      - {series: 'ambit_ready{instance="b"}', values: 1x40}
      - {series: 'ambit_meshed_nodes{instance="a", served="true"}', values: 2x40}
      - {series: 'ambit_meshed_nodes{instance="a", served="false"}', values: 3x40}
      - {series: 'ambit_meshed_nodes{instance="b", served="true"}', values: 3x10 2x30}
      - {series: 'ambit_meshed_nodes{instance="b", served="false"}', values: 2x10 3x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="AmbitNodeWithoutProxy"}', value: 1}]

  - name: AmbitClientsEvicted
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_evictions_total', values: 0+1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="AmbitClientsEvicted"}', value: 1}]

  - name: AmbitFailingClosed
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_closed_findings', values: 0 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{labels: '{alertname="AmbitFailingClosed"}', value: 1}]

  - name: AmbitAgentMeshConfigUnusable
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_agent_mesh_config_unusable', values: 0 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{labels: '{alertname="AmbitAgentMeshConfigUnusable"}', value: 1}]

  - name: AmbitFindings
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_findings{code="invalid-value"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples: [{labels: '{alertname="AmbitFindings"}', value: 1}]

  - name: AmbitCertificatesRefused
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_certificates_refused_total', values: 0+2x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="AmbitCertificatesRefused"}', value: 1}]

  - name: AmbitServingCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 21700x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="AmbitServingCertificateExpiring"}', value: 1}]

  - name: AmbitAgentDown
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x80}
      - {series: 'ambit_agent_ready', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitAgentDown"}', value: 1}]

  - name: AmbitAgentDown, with an image that cannot be pulled
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x80}
      - {series: 'up{job="ambit-agent"}', values: 1 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitAgentDown"}', value: 1}]

  - name: AmbitAgentDown, by kube-state-metrics
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x80}
      - {series: 'kube_daemonset_status_number_unavailable{daemonset="ambit-agent"}', values: 0 1x10}
      - {series: 'kube_daemonset_status_updated_number_scheduled{daemonset="ambit-agent"}', values: 9 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="AmbitAgentDown"}', value: 1}]

  - name: an upgrade of the agents that moves on
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x80}
      - {series: 'kube_daemonset_status_number_unavailable{daemonset="ambit-agent"}', values: 1x10}
      - {series: 'kube_daemonset_status_updated_number_scheduled{daemonset="ambit-agent"}', values: 1+4x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []

  - name: AmbitPodStartedUncaptured
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x80}
      - {series: 'ambit_agent_repairs_total{fault="slipped_through"}', values: 0 0 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AmbitPodStartedUncaptured"}', value: 1}]

  - name: AmbitAgentPluginUnprotected
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x80}
      - {series: 'ambit_agent_cni_own_file', values: 0x80}
      - {series: 'ambit_agent_ready', values: 1x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 65m
        exp_samples: [{labels: '{alertname="AmbitAgentPluginUnprotected"}', value: 1}]

  - name: AmbitCAExpiring
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_certificate_expiry_timestamp_seconds{certificate="chain"}', values: 2592100x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="AmbitCAExpiring"}', value: 1}]

  - name: a healthy replica, with an old NACK and no CA
    interval: 1m
    input_series:
      - {series: 'ambit_ready', values: 1x40}
      - {series: 'ambit_watch_staleness_seconds', values: 0x40}
      - {series: 'ambit_oldest_unacknowledged_seconds', values: 0.05x40}
      - {series: 'ambit_push_latency_seconds_bucket{stage="total", le="1"}', values: 0+999x40}
      - {series: 'ambit_push_latency_seconds_bucket{stage="total", le="2"}', values: 0+1000x40}
      - {series: 'ambit_push_latency_seconds_bucket{stage="total", le="+Inf"}', values: 0+1000x40}
      - {series: 'ambit_nacks_total', values: 0 1x40}
      - {series: 'ambit_evictions_total', values: 0x30 1x10}
      - {series: 'ambit_certificates_refused_total', values: 0x40}
      - {series: 'ambit_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 86400x40}
      - {series: 'ambit_certificate_expiry_timestamp_seconds{certificate="chain"}', values: 0x40}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 35m
        exp_samples: []
