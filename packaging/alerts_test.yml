# Input for `promtool test rules`.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: every rule is silent for 5 minutes of health, and fires after
    interval: 1m
    input_series:
      - { series: 'up{job="srptd",instance="dead"}', values: "1x5 0x30" }
      - { series: 'up{job="srptd",instance="i"}', values: "1x36" }
      - { series: srptd_problems, values: "0x5 1x30" }
      - { series: 'srptd_disk_online{disk="a"}', values: "1x5 0x30" }
      - { series: 'srptd_disk_flush_failed{disk="a"}', values: "0x5 1x30" }
      - { series: 'srptd_store_errors_total{disk="a",host="h"}', values: "0x5 1+1x30" }
      - { series: 'srptd_commands_in_flight{disk="a",host="h"}', values: "4x36" }
      - { series: 'srptd_command_duration_seconds_count{disk="a",host="h",kind="read"}', values: "0+10x5 50x30" }
      - { series: 'srptd_command_duration_seconds_bucket{disk="b",host="h",kind="read",le="0.1"}', values: "0+10x5 50x30" }
      - { series: 'srptd_command_duration_seconds_bucket{disk="b",host="h",kind="read",le="1"}', values: "0+10x36" }
      - { series: 'srptd_command_duration_seconds_bucket{disk="b",host="h",kind="read",le="+Inf"}', values: "0+10x36" }
      - { series: 'srptd_port_active{device="d",port="1"}', values: "1x5 0x30" }
      - { series: 'srptd_port_active{device="d",port="2"}', values: "0x36" }
      - { series: 'srptd_port_active{job="srptd",instance="i",device="pulled",port="1"}', values: "1x5 stale" }
      - { series: 'srptd_port_active{job="srptd",instance="dead",device="d",port="1"}', values: "1x5 stale" }
      - { series: 'srptd_host_channels{host="h"}', values: "2x5 0x30" }
      - { series: 'srptd_host_channels{host="spare"}', values: "0x36" }
      - { series: 'srptd_refused_logins_total{cause="not_allowed"}', values: "0x5 1+1x30" }
      - { series: 'srptd_stalls_total{resource="memory"}', values: "0x5 1+1x30" }
      - { series: 'srptd_ceph_health{disk="warn"}', values: "0x5 1x30" }
      - { series: 'srptd_ceph_health{disk="err"}', values: "0x5 2x30" }
      - { series: 'srptd_ceph_health{disk="unknown"}', values: "0x5 3x30" }
      - { series: 'srptd_ceph_writable{disk="c"}', values: "1x5 0x30" }
      - { series: 'srptd_host_paths{host="half"}', values: "2x5 1x30" }
      - { series: 'srptd_host_lost_paths{host="half"}', values: "0x5 1x30" }
      - { series: 'srptd_ceph_gateways{disk="c",state="self"}', values: "1x36" }
      - { series: 'srptd_ceph_gateways{disk="c",state="up"}', values: "2x36" }
      - { series: 'srptd_ceph_gateways{disk="c",state="overdue"}', values: "0x5 1x30" }
      - { series: 'srptd_ceph_gateways{disk="d",state="fencing"}', values: "0x5 1x30" }
      - { series: 'srptd_ceph_fences_total{disk="c"}', values: "7x25 8x10" }
      - { series: 'srptd_pair_active{instance="active"}', values: "1x36" }
      - { series: 'srptd_pair_peer_active{instance="active"}', values: "0x5 1x30" }
      - { series: 'srptd_pair_active{instance="standby"}', values: "0x36" }
      - { series: 'srptd_pair_peer_active{instance="standby"}', values: "1x5 0x30" }
      - { series: 'srptd_pair_peer_up{instance="standby"}', values: "1x5 0x30" }
      - { series: 'srptd_space_low{kind="lvm",name="p"}', values: "0x5 1x30" }
      - { series: 'srptd_space_metadata_used_ratio{kind="lvm",name="p"}', values: "0.5x5 0.98x30" }
      - { series: 'srptd_space_age_seconds{kind="lvm",name="p"}', values: "9x5 60+60x30" }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="SrptdDown"}', value: 1 }
          - { labels: '{alertname="SrptdDegraded"}', value: 1 }
          - { labels: '{alertname="SrptdDiskNotReady"}', value: 1 }
          - { labels: '{alertname="SrptdFlushFailed"}', value: 1 }
          - { labels: '{alertname="SrptdStoreErrors"}', value: 1 }
          - { labels: '{alertname="SrptdSpaceLow"}', value: 1 }
          - { labels: '{alertname="SrptdSpaceRunningOut"}', value: 1 }
          - { labels: '{alertname="SrptdSpaceUnknown"}', value: 1 }
          - { labels: '{alertname="SrptdDiskStuck"}', value: 1 }
          - { labels: '{alertname="SrptdSlowDisk"}', value: 1 }
          - { labels: '{alertname="SrptdPortDown"}', value: 1 }
          - { labels: '{alertname="SrptdPortMissing"}', value: 1 }
          - { labels: '{alertname="SrptdHostGone"}', value: 1 }
          - { labels: '{alertname="SrptdPathLost"}', value: 1 }
          - { labels: '{alertname="SrptdLoginsRefused"}', value: 1 }
          - { labels: '{alertname="SrptdMemoryLimitReached"}', value: 1 }
          - { labels: '{alertname="SrptdCephWarning"}', value: 1 }
          - { labels: '{alertname="SrptdCephFailing"}', value: 2 }
          - { labels: '{alertname="SrptdCephWritesHeld"}', value: 1 }
          - { labels: '{alertname="SrptdCephGatewaySilent"}', value: 2 }
          - { labels: '{alertname="SrptdCephGatewayFenced"}', value: 1 }
          - { labels: '{alertname="SrptdPairPeerLost"}', value: 1 }
          - { labels: '{alertname="SrptdPairBothActive"}', value: 1 }
          - { labels: '{alertname="SrptdPairNoneActive"}', value: 1 }

  - name: a job of another name does not silence the rules
    interval: 1m
    input_series:
      - { series: 'up{job="storage"}', values: "0x5" }
    promql_expr_test:
      - expr: count(ALERTS{alertname="SrptdDown",alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: a hung store is noticed although a path checker's commands still end
    interval: 1m
    input_series:
      - { series: 'srptd_commands_in_flight{disk="a",host="h"}', values: "4x10" }
      - { series: 'srptd_command_duration_seconds_count{disk="a",host="h",kind="other"}', values: "0+12x10" }
      - { series: 'srptd_store_wait_seconds{disk="a",host="h"}', values: "0+60x10" }
      - { series: 'srptd_store_wait_seconds{disk="busy",host="h"}', values: "2x10" }
    promql_expr_test:
      - expr: count by (disk) (ALERTS{alertname="SrptdDiskStuck",alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{disk="a"}', value: 1 }]

  - name: the three tries of a Windows host are noticed, and one slip is not
    interval: 1m
    input_series:
      - { series: 'srptd_refused_logins_total{cause="not_allowed"}', values: "0x15 3x5" }
      - { series: 'srptd_refused_logins_total{cause="wrong_target"}', values: "0x15 1x5" }
    promql_expr_test:
      - expr: count by (cause) (ALERTS{alertname="SrptdLoginsRefused",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{cause="not_allowed"}', value: 1 }]

  - name: a fence that ends in a moment raises one alert
    interval: 1m
    input_series:
      - { series: 'up{job="srptd"}', values: "1x10" }
      - { series: 'srptd_ceph_writable{disk="c"}', values: "1 1 0 1x7" }
      - { series: 'srptd_ceph_gateways{disk="c",state="overdue"}', values: "0 0 1 0x7" }
      - { series: 'srptd_ceph_fences_total{disk="c"}', values: "0 0 0 1x7" }
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SrptdCephGatewayFenced"}', value: 1 }]

  - name: space is running out only where disks can claim more than is left
    interval: 1m
    input_series:
      - { series: 'srptd_space_allocated_bytes{name="full"}', values: "990x30" }
      - { series: 'srptd_space_free_bytes{name="full"}', values: "10x30" }
      - { series: 'srptd_space_claimable_bytes{name="full"}', values: "500x30" }
      - { series: 'srptd_space_low{name="full"}', values: "1x30" }
      - { series: 'srptd_space_allocated_bytes{name="filling"}', values: "860+1x30" }
      - { series: 'srptd_space_free_bytes{name="filling"}', values: "140-1x30" }
      - { series: 'srptd_space_claimable_bytes{name="filling"}', values: "500x30" }
      - { series: 'srptd_space_low{name="filling"}', values: "1x30" }
      - { series: 'srptd_space_allocated_bytes{name="steady"}', values: "900x30" }
      - { series: 'srptd_space_free_bytes{name="steady"}', values: "100x30" }
      - { series: 'srptd_space_claimable_bytes{name="steady"}', values: "500x30" }
      - { series: 'srptd_space_low{name="steady"}', values: "1x30" }
      - { series: 'srptd_space_allocated_bytes{name="allocated"}', values: "990x30" }
      - { series: 'srptd_space_free_bytes{name="allocated"}', values: "10x30" }
      - { series: 'srptd_space_claimable_bytes{name="allocated"}', values: "0x30" }
      - { series: 'srptd_space_low{name="allocated"}', values: "0x30" }
      - { series: 'srptd_space_allocated_bytes{name="new"}', values: "0+10x30" }
      - { series: 'srptd_space_free_bytes{name="new"}', values: "1000-10x30" }
      - { series: 'srptd_space_claimable_bytes{name="new"}', values: "5000x30" }
      - { series: 'srptd_space_low{name="new"}', values: "0x30" }
    promql_expr_test:
      - expr: count by (name) (ALERTS{alertname="SrptdSpaceRunningOut",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{name="full"}', value: 1 }, { labels: '{name="filling"}', value: 1 }]
