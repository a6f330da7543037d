rule_files: [../alerts.yml]
tests:
  - name: a record that keeps ageing fires through a deploy, and a moving partition does not
    interval: 1m
    input_series:
      - series: sluice_partition_oldest_age_seconds{instance="old",messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="0"}
        values: 0+60x7 stale
      - series: sluice_partition_oldest_age_seconds{instance="new",messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="0"}
        values: _x9 540 600 0x4
      - series: sluice_partition_oldest_age_seconds{messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="1"}
        values: 20x15
    alert_rule_test:
      - {alertname: SluicePartitionStuck, eval_time: 6m}
      - alertname: SluicePartitionStuck
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: mailer, messaging_destination_name: orders, messaging_destination_partition_id: "0"}
            exp_annotations:
              summary: A record has held back orders/0 of group mailer for 9m 0s.
              description: Open /status on the owner that "sluice lag" names, and follow its verdict.
      - {alertname: SluicePartitionStuck, eval_time: 14m}

  - name: a parked record fires from half of its retention until its lane has caught up
    interval: 1m
    input_series:
      - series: sluice_partition_parked_retention_used_ratio{messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="0"}
        values: 0.25 0.25 0.5 0.75 0.75 stale
      - series: sluice_partition_parked_retention_used_ratio{messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="1"}
        values: 0.25x6
    alert_rule_test:
      - {alertname: SluiceParkedNearRetention, eval_time: 2m}
      - alertname: SluiceParkedNearRetention
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: mailer, messaging_destination_name: orders, messaging_destination_partition_id: "0"}
            exp_annotations:
              summary: A parked record of orders/0 in group mailer has used 75% of its retention.
              description: Raise the topic's retention, or free the parked lane on /status, before Kafka deletes its records.
      - {alertname: SluiceParkedNearRetention, eval_time: 6m}

  - name: a lasting pause fires, and one that comes and goes does not
    interval: 1m
    input_series:
      - series: sluice_partition_paused_time_seconds_total{messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="0",sluice_reason="user"}
        values: 0+60x20 1200x5
      - series: sluice_partition_paused_time_seconds_total{messaging_consumer_group_name="mailer",messaging_destination_name="orders",messaging_destination_partition_id="1",sluice_reason="backpressure"}
        values: 0+40x25
    alert_rule_test:
      - {alertname: SluicePartitionPausedLong, eval_time: 10m}
      - alertname: SluicePartitionPausedLong
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: mailer, messaging_destination_name: orders, messaging_destination_partition_id: "0", sluice_reason: user}
            exp_annotations:
              summary: orders/0 of group mailer stays paused (user).
              description: Open /status on that instance, and follow its verdict.
      - {alertname: SluicePartitionPausedLong, eval_time: 23m}

  - name: a backlog that keeps ageing fires, and one that is being caught up does not
    interval: 1m
    input_series:
      - series: sluice_partition_backlog_age_seconds{messaging_consumer_group_name="mailer"}
        values: 0+30x20
      - series: sluice_partition_backlog_age_seconds{messaging_consumer_group_name="archiver"}
        values: 9000-100x20
    alert_rule_test:
      - {alertname: SluiceFallingBehind, eval_time: 15m}
      - alertname: SluiceFallingBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: mailer}
            exp_annotations:
              summary: Group mailer is 8m 0s behind, and is not gaining.
              description: Open /status on a member. It says what sets the pace, and whether more workers would help.

  - name: a flow of dead letters fires, and a rare one does not
    interval: 1m
    input_series:
      - series: sluice_attempts_total{messaging_consumer_group_name="mailer",messaging_destination_name="orders"}
        values: 0+1000x20
      - series: sluice_dead_letters_total{messaging_consumer_group_name="mailer",messaging_destination_name="orders"}
        values: 0+1x10 1010+1000x9
    alert_rule_test:
      - {alertname: SluiceDeadLetters, eval_time: 10m}
      - alertname: SluiceDeadLetters
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: mailer, messaging_destination_name: orders}
            exp_annotations:
              summary: Group mailer gives up over 1% of its calls for orders.
              description: Open /status on a member for the error. If the records are sound, pause the members until it is mended.

  - name: a tenant that stays down fires, and one that soon comes back does not
    interval: 1m
    input_series:
      - series: sluice_tenants_down{messaging_consumer_group_name="mailer"}
        values: 1x20
      - series: sluice_tenants_down{messaging_consumer_group_name="archiver"}
        values: 1x10 0x9
    alert_rule_test:
      - {alertname: SluiceTenantDown, eval_time: 14m}
      - alertname: SluiceTenantDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: mailer}
            exp_annotations:
              summary: The calls of a tenant in group mailer keep failing.
              description: Open the list of tenants on a member's /status, and mend what the error names.
