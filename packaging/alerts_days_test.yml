# Input for `promtool test rules`: what takes days, and is therefore evaluated by the hour.
rule_files: [alerts.yml]
evaluation_interval: 1h
tests:
  - name: a host or port is missed for as long as it is gone, also across an outage of srptd
    interval: 1h
    input_series:
      - { series: 'srptd_host_channels{host="gone"}', values: "2 2 stale _x12 0x60" }
      - { series: 'srptd_host_channels{host="back"}', values: "2 2 0x60 2x12" }
      - { series: 'srptd_host_channels{host="removed"}', values: "2 2 0x60 stale" }
      - { series: 'srptd_host_channels{host="spare"}', values: "0x75" }
      - { series: 'srptd_port_active{device="d",port="1"}', values: "1 1 0x75" }
      - { series: 'srptd_port_active{device="d",port="2"}', values: "0x75" }
    promql_expr_test:
      - expr: count by (alertname, host, port) (ALERTS{alertname=~"SrptdHostGone|SrptdPortDown",alertstate="firing"})
        eval_time: 72h
        exp_samples:
          - { labels: '{alertname="SrptdHostGone",host="gone"}', value: 1 }
          - { labels: '{alertname="SrptdPortDown",port="1"}', value: 1 }
