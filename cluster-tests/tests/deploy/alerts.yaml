# Cases for `promtool test rules`.
rule_files: [../../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy node raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="warren",instance="n1"}', values: 1x30 }
      - { series: 'warren_nodes{job="warren",instance="n1"}', values: 3x30 }
      - { series: 'warren_nodes_reachable{job="warren",instance="n1"}', values: 3x30 }
      - { series: 'warren_catalog_current{job="warren",instance="n1"}', values: 1x30 }
      - { series: 'warren_queue_dead_letters_waiting{job="warren",instance="n1"}', values: 0 0 5 0x27 }
      - { series: 'rabbitmq_global_messages_unroutable_dropped_total{job="warren",instance="n1"}', values: 7x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: [] }

  - name: a node that is cut off, with dead letters that cannot leave
    interval: 1m
    input_series:
      - { series: 'warren_nodes{job="warren",instance="n1"}', values: 3x30 }
      - { series: 'warren_nodes_reachable{job="warren",instance="n1"}', values: 1x30 }
      - { series: 'warren_catalog_current{job="warren",instance="n1"}', values: 0x30 }
      - { series: 'warren_queue_dead_letters_waiting{job="warren",instance="n1"}', values: 5x30 }
      - { series: 'rabbitmq_global_messages_unroutable_dropped_total{job="warren",instance="n1"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WarrenNodeWithoutQuorum"}', value: 1 }
          - { labels: '{alertname="WarrenPeerUnreachable"}', value: 1 }
          - { labels: '{alertname="WarrenDeadLettersWaiting"}', value: 1 }
          - { labels: '{alertname="WarrenMessagesDropped"}', value: 1 }
