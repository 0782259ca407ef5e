# Example Prometheus alert rules for srptd. They expect a scrape job named "srptd".
groups:
  - name: srptd
    rules:
      # These two copy a metric from the first time that it is above 0. Each looks
      # at its own past, so it remembers for good, unless srptd is down for a day.
      - record: srptd:host_channels:once_connected
        expr: srptd_host_channels and (srptd_host_channels > 0 or last_over_time(srptd:host_channels:once_connected[1d]))

      - record: srptd:port_active:once_active
        expr: srptd_port_active and (srptd_port_active > 0 or last_over_time(srptd:port_active:once_active[1d]))

      - alert: SrptdDown
        expr: up{job="srptd"} == 0 or absent(up{job="srptd"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "srptd on {{ $labels.instance }} does not answer, or is not scraped"
          description: "Run `srptd doctor` there. Windows hosts do not log in again by themselves."

      - alert: SrptdDegraded
        expr: srptd_problems > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "srptd on {{ $labels.instance }} is degraded"
          description: "`srptd status` lists each problem and what to do."

      - alert: SrptdDiskNotReady
        expr: srptd_disk_online == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Disk {{ $labels.disk }} answers NOT READY"
          description: "`srptd status` says whether it is missing, busy, changed or taken offline."

      - alert: SrptdFlushFailed
        expr: srptd_disk_flush_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "A flush of disk {{ $labels.disk }} failed, and written data may be lost"
          description: "Repair the storage, run `srptd disk reopen {{ $labels.disk }}`, and only then check the data from a host."

      - alert: SrptdStoreErrors
        expr: sum without (host) (increase(srptd_store_errors_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "The store of disk {{ $labels.disk }} fails requests"
          description: "srptd's log has the error. A full file system is a common cause."

      - alert: SrptdSpaceLow
        expr: srptd_space_low == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} ({{ $labels.kind }}) is past space_threshold"
          description: "`srptd status` says how to make room. Hosts' writes can fail once it is full."

      # Data or metadata is 97% full, or the free space is set to last under four hours.
      - alert: SrptdSpaceRunningOut
        expr: |
          srptd_space_claimable_bytes > srptd_space_free_bytes and (
            srptd_space_free_bytes < 0.03 * (srptd_space_allocated_bytes + srptd_space_free_bytes)
            or srptd_space_low == 1 and predict_linear(srptd_space_free_bytes[1h], 4 * 3600) < 0)
          or srptd_space_metadata_used_ratio > 0.97
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} ({{ $labels.kind }}) is nearly full, or will be within hours"
          description: "Make room now, before hosts' writes fail. `srptd status` has the figures."

      - alert: SrptdSpaceUnknown
        expr: srptd_space_age_seconds > 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} ({{ $labels.kind }}) has not been measured for {{ $value | humanizeDuration }}"
          description: "It could fill unnoticed. `srptd status` says why."

      - alert: SrptdDiskStuck
        expr: |
          max without (host) (srptd_store_wait_seconds) > 30
          or sum without (host) (srptd_commands_in_flight) > 0
          and sum without (host, kind) (rate(srptd_command_duration_seconds_count[2m])) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Disk {{ $labels.disk }} has commands that do not end"
          description: "Its store probably hangs; see the kernel's log."

      - alert: SrptdSlowDisk
        expr: |
          histogram_quantile(0.99,
            sum without (host, kind) (rate(srptd_command_duration_seconds_bucket{kind=~"read|write"}[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One in a hundred transfers of disk {{ $labels.disk }} takes {{ $value | humanizeDuration }} or more"
          description: "`srptd top` shows whether the time goes to the store, the fabric or waiting."

      - alert: SrptdPortDown
        expr: srptd:port_active:once_active == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Port {{ $labels.device }}:{{ $labels.port }} is no longer active"
          description: "Run `srptd doctor`."

      # It ends after a day, since the port may have been taken out on purpose.
      - alert: SrptdPortMissing
        expr: (last_over_time(srptd:port_active:once_active[1d]) unless srptd_port_active) and on (job, instance) up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Port {{ $labels.device }}:{{ $labels.port }} has vanished, or has left the configuration"
          description: "Run `srptd doctor`, and see the kernel's log."

      - alert: SrptdHostGone
        expr: srptd:host_channels:once_connected == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Host {{ $labels.host }} was logged in and has not come back"
          description: "Unless it was blocked or fenced on purpose, log it in again, for Linux with `srptd connect`. The alert also ends when its [[host]] is removed."

      - alert: SrptdPathLost
        expr: srptd_host_lost_paths > 0 and srptd_host_paths > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Host {{ $labels.host }} has lost a path, and runs on its others"
          description: "`srptd status` names the path and the reason. If it is gone for good, give its initiator to `srptd disconnect`."

      # Windows gives up after three tries.
      - alert: SrptdLoginsRefused
        expr: increase(srptd_refused_logins_total[10m]) > 2.5
        labels: { severity: warning }
        annotations:
          summary: "Logins are being refused ({{ $labels.cause }})"
          description: "`srptd status` names the peers and the reasons."

      - alert: SrptdMemoryLimitReached
        expr: rate(srptd_stalls_total{resource="memory"}[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Commands on {{ $labels.instance }} wait because no more memory may be registered"
          description: "Raise memory_limit, and the limit on locked memory if `srptd doctor` says so. Both need a restart, which interrupts the hosts."

      - alert: SrptdCephWarning
        expr: srptd_ceph_health == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The Ceph cluster of disk {{ $labels.disk }} is in HEALTH_WARN"
          description: "`srptd status` and `ceph health detail` give the reasons."

      - alert: SrptdCephFailing
        expr: srptd_ceph_health >= 2
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The Ceph cluster of disk {{ $labels.disk }} is in HEALTH_ERR, or {{ $labels.instance }} cannot ask it"
          description: "`srptd status` says which; see also `ceph health detail`."

      - alert: SrptdCephWritesHeld
        expr: srptd_ceph_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Gateway {{ $labels.instance }} takes no writes for disk {{ $labels.disk }}"
          description: "`srptd status` there says what it waits for."

      - alert: SrptdCephGatewaySilent
        expr: sum without (state) (srptd_ceph_gateways{state=~"overdue|fencing"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A gateway of disk {{ $labels.disk }} is overdue, and has not been fenced"
          description: "`srptd status` names it. A fence needs Ceph's monitors."

      - alert: SrptdCephGatewayFenced
        expr: increase(srptd_ceph_fences_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A gateway of disk {{ $labels.disk }} was fenced"
          description: "Check that it runs again, and that the hosts have all their paths. Leave its entry on Ceph's blocklist, which keeps its old writes out."

      - alert: SrptdPairPeerLost
        expr: srptd_pair_peer_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "srptd on {{ $labels.instance }} cannot reach the other machine of its pair"
          description: "`srptd status` says why. The standby's paths refuse reservation commands meanwhile."

      - alert: SrptdPairBothActive
        expr: srptd_pair_active == 1 and srptd_pair_peer_active == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Both machines of the pair of {{ $labels.instance }} are active"
          description: "Run `srptd demote` on one at once, check the data, and mend the fencing."

      - alert: SrptdPairNoneActive
        expr: srptd_pair_active == 0 and srptd_pair_peer_active == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not active, and knows of no active machine in its pair"
          description: "Unless only the link is cut, hosts have no disks. See why the cluster manager promotes neither."
