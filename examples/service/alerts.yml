groups:
  - name: sluice
    rules:
      # Set the limit above the time that the service needs to work through a full
      # buffer. The rule leaves the instance out, so that a deploy does not end the alert.
      - alert: SluicePartitionStuck
        expr: >-
          max by (messaging_consumer_group_name, messaging_destination_name, messaging_destination_partition_id)
          (sluice_partition_oldest_age_seconds) > 300
        for: 1m
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            A record has held back {{ $labels.messaging_destination_name }}/{{ $labels.messaging_destination_partition_id }}
            of group {{ $labels.messaging_consumer_group_name }} for {{ $value | humanizeDuration }}.
          description: Open /status on the owner that "sluice lag" names, and follow its verdict.

      # The backlog leaves out what is stuck, and a group that is catching up does not fire.
      - alert: SluiceFallingBehind
        expr: >-
          max by (messaging_consumer_group_name) (sluice_partition_backlog_age_seconds) > 300
          and deriv(max by (messaging_consumer_group_name) (sluice_partition_backlog_age_seconds)[10m:]) >= 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.messaging_consumer_group_name }} is {{ $value | humanizeDuration }} behind, and is not gaining.
          description: Open /status on a member. It says what sets the pace, and whether more workers would help.

      - alert: SluiceDeadLetters
        expr: >-
          sum by (messaging_consumer_group_name, messaging_destination_name) (rate(sluice_dead_letters_total[5m]))
          > 0.01 * sum by (messaging_consumer_group_name, messaging_destination_name) (rate(sluice_attempts_total[5m]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Group {{ $labels.messaging_consumer_group_name }} gives up over 1% of its calls for {{ $labels.messaging_destination_name }}.
          description: Open /status on a member for the error. If the records are sound, pause the members until it is mended.

      - alert: SluiceOutage
        expr: max by (messaging_consumer_group_name) (sluice_breaker_open) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Every call of a handler in group {{ $labels.messaging_consumer_group_name }} fails.
          description: Mend what the error on /status names, and skip nothing.

      # Its records wait, and those of the other tenants go on.
      - alert: SluiceTenantDown
        expr: max by (messaging_consumer_group_name) (sluice_tenants_down) > 0
        for: 15m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: The calls of a tenant in group {{ $labels.messaging_consumer_group_name }} keep failing.
          description: Open the list of tenants on a member's /status, and mend what the error names.

      # A parked record is only in Kafka, so it is lost when retention deletes it.
      - alert: SluiceParkedNearRetention
        expr: sluice_partition_parked_retention_used_ratio >= 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            A parked record of {{ $labels.messaging_destination_name }}/{{ $labels.messaging_destination_partition_id }}
            in group {{ $labels.messaging_consumer_group_name }} has used {{ $value | humanizePercentage }} of its retention.
          description: Raise the topic's retention, or free the parked lane on /status, before Kafka deletes its records.

      # The rate of paused time is the share of the time spent paused.
      - alert: SluicePartitionPausedLong
        expr: rate(sluice_partition_paused_time_seconds_total[5m]) > 0.95
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.messaging_destination_name }}/{{ $labels.messaging_destination_partition_id }}
            of group {{ $labels.messaging_consumer_group_name }} stays paused ({{ $labels.sluice_reason }}).
          description: Open /status on that instance, and follow its verdict.

      - alert: SluiceServeBlind
        expr: sluice_group_up == 0 or up{job="sluice-serve"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: sluice serve on {{ $labels.instance }} cannot read a group, so that group is not being scaled.
          description: Its log gives the cause.
