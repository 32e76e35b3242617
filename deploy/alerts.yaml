# Prometheus alert rules. They expect every node's /metrics to be scraped by a job named `warren`.
groups:
  - name: warren
    rules:
      - alert: WarrenNodeDown
        expr: up{job="warren"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Run `warren cluster status` on another node before you stop any more.

      - alert: WarrenNodeWithoutQuorum
        expr: warren_catalog_current == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach a majority, and holds its publishers"

      - alert: WarrenPeerUnreachable
        expr: warren_nodes - warren_nodes_reachable > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of the other nodes"

      - alert: WarrenQueuesUnderReplicated
        expr: sum by (job) (warren_queues_under_replicated) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} queues lack a replica, and the cluster has not healed by itself"
          description: Bring the missing node back, or start a new one.

      - alert: WarrenReplicaBehind
        expr: warren_queue_replica_lag_entries > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A replica of a queue on {{ $labels.instance }} is {{ $value }} entries behind"

      - alert: WarrenLowOnDisk
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has raised its disk alarm"
          description: Publishers are held once most replicas of a queue are short of room.

      - alert: WarrenDiskFilling
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At this rate, {{ $labels.instance }} raises its disk alarm within four hours"

      - alert: WarrenLowOnMemory
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has raised its memory alarm, and holds its publishers"

      - alert: WarrenSlowDisk
        expr: histogram_quantile(0.99, rate(warren_log_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }}"

      - alert: WarrenDeadLettersWaiting
        expr: sum by (job) (warren_queue_dead_letters_waiting) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} dead letters or due messages cannot reach their queues"
          description: Their exchange is missing, or their target is full or without a quorum.

      - alert: WarrenMessagesDropped
        expr: sum by (job) (increase(rabbitmq_global_messages_unroutable_dropped_total[5m])) > 0
        labels: { severity: info }
        annotations:
          summary: Messages match no binding, and are dropped
