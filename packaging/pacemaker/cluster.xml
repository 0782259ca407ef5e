<!-- Pacemaker's configuration for a pair on DRBD, without the fence devices. docs/failover.md explains it. -->
<configuration>
  <resources>
    <clone id="volume">
      <meta_attributes id="volume-meta">
        <nvpair id="volume-promotable" name="promotable" value="true"/>
        <nvpair id="volume-notify" name="notify" value="true"/>
      </meta_attributes>
      <primitive id="drbd" class="ocf" provider="linbit" type="drbd">
        <instance_attributes id="drbd-parameters">
          <nvpair id="drbd-resource" name="drbd_resource" value="srptd"/>
        </instance_attributes>
        <operations>
          <op id="drbd-probe" name="monitor" interval="0" timeout="60s"/>
          <op id="drbd-start" name="start" interval="0" timeout="240s"/>
          <op id="drbd-stop" name="stop" interval="0" timeout="120s"/>
          <op id="drbd-promote" name="promote" interval="0" timeout="120s"/>
          <op id="drbd-demote" name="demote" interval="0" timeout="120s"/>
          <op id="drbd-notify" name="notify" interval="0" timeout="120s"/>
          <op id="drbd-primary" name="monitor" interval="59s" timeout="60s" role="Promoted"/>
          <op id="drbd-secondary" name="monitor" interval="31s" timeout="60s" role="Unpromoted"/>
        </operations>
      </primitive>
    </clone>

    <primitive id="mount" class="ocf" provider="heartbeat" type="Filesystem">
      <!-- When the machines lose touch, the other one waits for priority-fencing-delay before it fences this one. -->
      <meta_attributes id="mount-meta">
        <nvpair id="mount-priority" name="priority" value="1"/>
      </meta_attributes>
      <instance_attributes id="mount-parameters">
        <nvpair id="mount-device" name="device" value="/dev/drbd0"/>
        <nvpair id="mount-directory" name="directory" value="/replicated"/>
        <nvpair id="mount-type" name="fstype" value="ext4"/>
      </instance_attributes>
      <operations>
        <op id="mount-probe" name="monitor" interval="0" timeout="60s"/>
        <op id="mount-start" name="start" interval="0" timeout="120s"/>
        <op id="mount-stop" name="stop" interval="0" timeout="120s"/>
        <op id="mount-monitor" name="monitor" interval="60s" timeout="60s"/>
      </operations>
    </primitive>

    <clone id="target">
      <meta_attributes id="target-meta">
        <nvpair id="target-promotable" name="promotable" value="true"/>
        <nvpair id="target-threshold" name="migration-threshold" value="3"/>
        <nvpair id="target-forget" name="failure-timeout" value="1h"/>
      </meta_attributes>
      <primitive id="srptd" class="ocf" provider="srptd" type="srptd">
        <operations>
          <op id="srptd-probe" name="monitor" interval="0" timeout="60s"/>
          <op id="srptd-start" name="start" interval="0" timeout="120s"/>
          <op id="srptd-stop" name="stop" interval="0" timeout="120s"/>
          <op id="srptd-promote" name="promote" interval="0" timeout="120s"/>
          <op id="srptd-demote" name="demote" interval="0" timeout="120s"/>
          <op id="srptd-active" name="monitor" interval="10s" timeout="60s" role="Promoted"/>
          <op id="srptd-standby" name="monitor" interval="30s" timeout="60s" role="Unpromoted"/>
        </operations>
      </primitive>
    </clone>
  </resources>

  <constraints>
    <rsc_colocation id="mount-on-primary" rsc="mount" with-rsc="volume" with-rsc-role="Promoted" score="INFINITY"/>
    <rsc_colocation id="active-on-mount" rsc="target" rsc-role="Promoted" with-rsc="mount" score="INFINITY"/>
    <rsc_order id="primary-then-mount" first="volume" first-action="promote" then="mount" then-action="start"/>
    <rsc_order id="mount-then-active" first="mount" first-action="start" then="target" then-action="promote"/>
    <!-- The volume leaves a machine on which srptd cannot run. The attribute is the agent's promotion score. -->
    <rsc_location id="primary-needs-srptd" rsc="volume">
      <rule id="primary-needs-srptd-rule" role="Promoted" score="-INFINITY">
        <expression id="primary-needs-srptd-score" attribute="master-srptd" operation="not_defined"/>
      </rule>
    </rsc_location>
  </constraints>

  <rsc_defaults>
    <meta_attributes id="defaults">
      <nvpair id="defaults-stickiness" name="resource-stickiness" value="100"/>
    </meta_attributes>
  </rsc_defaults>
</configuration>
