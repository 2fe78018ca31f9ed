# docs/operations.md says what to do about each alert. The label `job` is Prometheus's scrape job,
# which stands for one pipeline; a training job is `job_name`.
groups:
  - name: headrace-freshness
    rules:
      # Whatever fails `headrace status --check`, but for the kinds that have a rule of their own.
      - alert: HeadraceProblem
        expr: headrace_problem{kind!~"sla_breached|outcome_silent|rows_delayed|node_silent|stage_down|table_unreadable|derive_delayed|model_stale|follower_gone"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.kind }}{{ with $labels.job_name }} in {{ . }}{{ end }}; `headrace status` gives the cause and the remedy"
      # The minute is measured in the expression: `for` would start again whenever the stage changed.
      - alert: HeadraceSlaBreached
        expr: |
          topk by (job, job_name) (1,
            max by (job, job_name, stage) (avg_over_time(headrace_job_stage_lag_seconds[1m])))
          and on (job, job_name)
          (min_over_time(headrace_job_sla_breached[1m]) == 1 and headrace_job_sla_breached offset 1m == 1)
          unless on (job, job_name) headrace_job_lag_seconds == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job_name }} is past its freshness SLA; the longest wait is at stage {{ $labels.stage }}"
      - alert: HeadraceTrainerGone
        expr: headrace_job_gone == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The trainer of {{ $labels.job_name }} has gone"
      - alert: HeadraceTrainerStalled
        expr: avg_over_time(headrace_job_time_share{cause=~"storage|worker_cpu|network"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} waits for {{ $labels.cause }} {{ $value | humanizePercentage }} of the time"
      - alert: HeadraceWritesDelayed
        expr: headrace_stage_lag_seconds{stage=~"spool|kafka|join"} > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Rows have waited {{ $value | humanizeDuration }} at stage {{ $labels.stage }}"
      # New rows wait behind a backfill, which is no outage for as long as it moves. Nor is a
      # backlog that the deriver is gaining on.
      - alert: HeadraceDeriveDelayed
        expr: |
          (headrace_section_lag_seconds > 300 and headrace_section_losing_ground == 1
            unless headrace_section_backfill_share < 1)
          or headrace_section_stalled_seconds > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Rows have waited {{ $value | humanizeDuration }} for {{ $labels.section }} to be derived"
      # As above, the minute is in the expression, since the cause may change.
      - alert: HeadraceModelStale
        expr: |
          topk by (job, model) (1,
            max by (job, model, cause) (avg_over_time(headrace_model_delayed_by[1m])))
          and on (job, model)
          (min_over_time(headrace_model_sla_breached[1m]) == 1 and headrace_model_sla_breached offset 1m == 1)
        labels: { severity: critical }
        annotations:
          summary: "The served model {{ $labels.model }} is past its freshness SLA; the longest wait is in {{ $labels.cause }}"

  - name: headrace-processes
    rules:
      - alert: HeadraceProcessDown
        expr: up{job=~"headrace.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
      - alert: HeadraceMasterMissing
        expr: |
          (group by (job) (up{job=~"headrace.*"}) unless on (job) headrace_workers_wanted)
          or absent(up{job=~"headrace.*"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No master is being scraped, so no alert on freshness can fire
      - alert: HeadraceStageDown
        expr: headrace_stage_down{stage!="trainer"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A process that stage {{ $labels.stage }} needs is silent or missing"
      - alert: HeadraceNodeSilent
        expr: headrace_node_silent_seconds > 120
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.role }} node {{ $labels.node }} has been silent for {{ $value | humanizeDuration }}"
      - alert: HeadraceOutcomeSilent
        expr: max by (job, outcome) (headrace_join_outcome_silent) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Events keep coming and {{ $labels.outcome }} outcomes do not, so events will be written as negatives"
      - alert: HeadraceWorkersShort
        expr: headrace_workers_wanted > 1.2 * headrace_workers
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The master wants {{ $value }} workers, and has fewer"
      - alert: HeadraceRequestsRefused
        expr: sum by (job, reason) (rate(headrace_ingest_requests_refused_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Ingest keeps refusing whole requests as {{ $labels.reason }}"
      - alert: HeadraceStoreFailing
        expr: sum by (job) (rate(headrace_store_read_failures_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Workers' reads of the table keep failing
      - alert: HeadraceUpkeepFailing
        expr: |
          sum by (job) (increase(headrace_upkeep_failures_total[10m])) > 0
          or time() - max by (job) (headrace_upkeep_last_success_timestamp_seconds) > 3600
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Merging, retention or trimming of the log keeps failing, or has stopped

  # Each figure is a ratio of two rates over 15 minutes. What is usual is the same ratio over the
  # day before that, so a lasting change stops alerting within a day.
  - name: headrace-data
    interval: 1m
    rules:
      - record: producer:headrace_rows:rate15m
        expr: sum by (job, kind, producer) (rate(headrace_ingest_producer_rows_total[15m]))
      - record: source:headrace_rows:rate15m
        expr: |
          sum by (job, kind) (rate(headrace_ingest_rows_accepted_total[15m]))
          or sum by (job, topic) (rate(headrace_topic_rows_total[15m]))
      # A label is counted where the join writes it, and again where workers give it to trainers.
      - record: label:headrace_positives:rate15m
        expr: |
          sum by (job, outcome) (rate(headrace_join_events_labelled_total[15m]))
          or sum by (job, label) (rate(headrace_label_sum_total[15m]))
      - record: label:headrace_rows:rate15m
        expr: |
          group by (job, outcome) (headrace_join_events_labelled_total)
            * on (job) group_left
            sum by (job) (rate(headrace_join_events_matched_total[15m]) + rate(headrace_join_events_unmatched_total[15m]))
          or sum by (job, label) (rate(headrace_label_rows_total[15m]))
      - record: label:headrace_usual_rate:ratio1d
        expr: |
          avg_over_time(label:headrace_positives:rate15m[1d] offset 15m)
          / (avg_over_time(label:headrace_rows:rate15m[1d] offset 15m) > 0)
      - record: label:headrace_change:ratio15m
        expr: label:headrace_positives:rate15m / label:headrace_rows:rate15m / label:headrace_usual_rate:ratio1d
      - record: feature:headrace_rows:rate15m
        expr: sum by (job, feature) (rate(headrace_feature_rows_total[15m]))
      - record: feature:headrace_nulls:rate15m
        expr: sum by (job, feature) (rate(headrace_feature_nulls_total[15m]))
      - record: feature:headrace_items:rate15m
        expr: sum by (job, feature) (rate(headrace_feature_list_items_total[15m]))
      - record: feature:headrace_lists:rate15m
        expr: |
          (feature:headrace_rows:rate15m - feature:headrace_nulls:rate15m)
          and feature:headrace_items:rate15m

      # Only where the usual rate would give 100 positives or more, so that chance does not fire it.
      - alert: HeadraceLabelRateShifted
        expr: |
          (label:headrace_change:ratio15m < 0.5 or label:headrace_change:ratio15m > 2)
          and label:headrace_rows:rate15m * 900 * label:headrace_usual_rate:ratio1d >= 100
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The rate of {{ $labels.outcome }}{{ $labels.label }} is {{ $value | humanizePercentage }} of what is usual"
      - alert: HeadraceJoinMatchRateLow
        expr: |
          sum by (job) (increase(headrace_join_outcomes_matched_total[15m]))
          / (sum by (job) (
              increase(headrace_join_outcomes_matched_total[15m])
              + increase(headrace_join_outcomes_late_total[15m])
              + increase(headrace_join_outcomes_unmatched_total[15m])) > 100)
          < 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of outcomes meet their event"
      - alert: HeadraceJoinGaveUp
        expr: sum by (job) (increase(headrace_join_stalls_given_up_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: The join stopped waiting for a silent source, so some events may lack their outcomes
      # These two want an hour of sending first, so that a file that was sent once does not fire them.
      - alert: HeadraceSourceSilent
        expr: |
          count_over_time((source:headrace_rows:rate15m > 0)[1d:5m]) > 12
          unless source:headrace_rows:rate15m > 0
        labels: { severity: critical }
        annotations:
          summary: "Nothing has come in as {{ $labels.kind }}{{ $labels.topic }} for 15 minutes"
      - alert: HeadraceProducerSilent
        expr: |
          count_over_time((producer:headrace_rows:rate15m > 0)[6h:5m]) > 12
          unless producer:headrace_rows:rate15m > 0
        labels: { severity: warning }
        annotations:
          summary: "The producer {{ $labels.producer }} has sent no {{ $labels.kind }} for 15 minutes"
      - alert: HeadraceNullShareShifted
        expr: |
          abs(
            feature:headrace_nulls:rate15m / (feature:headrace_rows:rate15m > 1)
            - avg_over_time(feature:headrace_nulls:rate15m[1d] offset 15m)
              / avg_over_time(feature:headrace_rows:rate15m[1d] offset 15m)
          ) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The null share of {{ $labels.feature }} is {{ $value | humanizePercentage }} of rows away from what is usual"
      - alert: HeadraceListLengthShifted
        expr: |
          abs(
            (feature:headrace_items:rate15m / (feature:headrace_lists:rate15m > 1))
            / (avg_over_time(feature:headrace_items:rate15m[1d] offset 15m)
               / avg_over_time(feature:headrace_lists:rate15m[1d] offset 15m))
            - 1
          ) > 0.3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The mean length of {{ $labels.feature }} is {{ $value | humanizePercentage }} away from what is usual"
      - alert: HeadraceRowsRejected
        expr: |
          sum by (job, kind) (rate(headrace_ingest_rows_rejected_total[5m]))
            / sum by (job, kind) (rate(headrace_ingest_rows_rejected_total[5m]) + rate(headrace_ingest_rows_accepted_total[5m]))
            > 0.01
          or sum by (job) (rate(headrace_topic_records_rejected_total[5m]))
            / (sum by (job) (rate(headrace_topic_records_rejected_total[5m])) + sum by (job) (rate(headrace_topic_rows_total[5m])))
            > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of rows are rejected"
      - alert: HeadraceRowsOutOfOrder
        expr: headrace_out_of_order_share > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of rows are out of time order, so their derived columns lack events"
      - alert: HeadraceServedDifferently
        expr: headrace_served_differently_share > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of served rows are stored with other derived values; raise `delay`"
      - alert: HeadraceRecordsUnusable
        expr: sum by (job) (increase(headrace_compactor_records_unusable_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: The topic holds records that are altered, unfinished or not this table's
