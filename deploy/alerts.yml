groups:
  - name: blocksieve
    rules:
      - alert: BlocksieveDown
        expr: 'up{job="blocksieve"} == 0'
        for: 1m
        labels: {severity: critical}
        annotations:
          description: "The instance does not answer. Its last log line says why it stopped."
      - alert: BlocksieveFailingLookups
        expr: 'rate(blocksieve_unavailable_replies_total[5m]) > 0.1'
        for: 5m
        labels: {severity: critical}
        annotations:
          description: "Requests get 503. Check the store, and blocksieve_shed_requests_total."
      - alert: BlocksieveNotReady
        expr: 'blocksieve_ready == 0'
        for: 10m
        labels: {severity: warning}
        annotations:
          description: "Checks are refused or slow. blocksieve status says why."
      - alert: BlocksieveNoWriter
        expr: 'max(blocksieve_writer) == 0'
        for: 1m
        labels: {severity: critical}
        annotations:
          description: "No instance holds the lease, so nothing reads the streams. Check the store."
      - alert: BlocksieveSourceDown
        expr: 'max by (source) (blocksieve_source_connected) == 0'
        for: 5m
        labels: {severity: critical}
        annotations:
          description: "New events are not arriving. Reconnect before the host's replay window passes."
      - alert: BlocksieveStreamLagging
        expr: 'min by (source) (blocksieve_source_lag_seconds{source=~"ws.*",source!~".*subscribeLabels"}) > 300'
        for: 10m
        labels: {severity: warning}
        annotations:
          description: "New blocks arrive late. On a small PDS this may only mean a quiet spell."
      - alert: BlocksieveStreamGap
        expr: 'max by (source) (blocksieve_source_gaps) > 0 and on () max(blocksieve_on_demand) == 0'
        for: 0m
        labels: {severity: critical}
        annotations:
          description: "Events may have been missed. Run blocksieve backfill."
      - alert: BlocksieveNotBackfilled
        expr: 'max(blocksieve_backfilled) == 0 and max(blocksieve_on_demand) == 0'
        for: 1d
        labels: {severity: warning}
        annotations:
          description: "Older blocks were never loaded, so checks are refused. Run blocksieve backfill."
      - alert: BlocksieveFailingFetches
        # Some servers are always down, so only a large share of failures means anything.
        expr: 'sum(increase(blocksieve_fetch_failures_total[15m])) > 20 + sum(increase(blocksieve_fetches_total[15m]))'
        for: 10m
        labels: {severity: critical}
        annotations:
          description: "Most fetches fail, so new accounts are NotKnown. Check the directory and outbound HTTPS; blocksieve status gives the causes."
      - alert: BlocksieveAuditMiss
        expr: 'increase(blocksieve_audit_misses_total[1h]) > 0'
        for: 0m
        labels: {severity: critical}
        annotations:
          description: "Rows were written outside the change log. POST /v1/admin/rebuild to every instance."
      - alert: BlocksieveResyncsStuck
        expr: 'min_over_time(blocksieve_source_pending_resyncs[6h]) > 100'
        for: 0m
        labels: {severity: warning}
        annotations:
          description: "Accounts cannot be fetched, so what is held of them may be out of date. See `accounts` in status, and --directory."
      - alert: BlocksieveRejectingEvents
        expr: 'rate(blocksieve_source_rejected_events_total[15m]) > 1'
        for: 15m
        labels: {severity: warning}
        annotations:
          description: "Many events are malformed. The log has samples."
