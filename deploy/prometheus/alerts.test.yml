# Run with: promtool test rules deploy/prometheus/alerts.test.yml
# Each check lists every alert that fires at that time, so a false alarm fails it too.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a breach names the stage to blame and follows it, and a short one is let pass
    interval: 1m
    input_series:
      - &scraped { series: 'up{job="headrace", instance="master"}', values: 1x240 }
      - &master { series: 'headrace_workers_wanted{job="headrace"}', values: 4x240 }
      - { series: 'headrace_job_sla_breached{job="headrace", job_name="ctr"}', values: 0 0 1 0 0 1x20 }
      - { series: 'headrace_job_stage_lag_seconds{job="headrace", job_name="ctr", stage="kafka"}', values: 0 0 9 0 0 60x4 1x15 }
      - { series: 'headrace_job_stage_lag_seconds{job="headrace", job_name="ctr", stage="trainer"}', values: 1x9 90x15 }
      - { series: 'headrace_job_sla_breached{job="headrace", job_name="fresh"}', values: 0x25 }
      - { series: 'headrace_job_stage_lag_seconds{job="headrace", job_name="fresh", stage="table"}', values: 500x25 }
    promql_expr_test:
      - expr: &firing group without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - { expr: *firing, eval_time: 3m, exp_samples: [] }
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="HeadraceSlaBreached", job_name="ctr", stage="kafka"}', value: 1 }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="HeadraceSlaBreached", job_name="ctr", stage="trainer"}', value: 1 }

  - name: each problem alerts once while it lasts, and a notice or a moment's problem does not
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_problem{job="headrace", kind="rows_rejected"}', values: 0 1x4 0x4 }
      - { series: 'headrace_problem{job="headrace", kind="requests_refused"}', values: 0 1x4 0x4 }
      - { series: 'headrace_problem{job="headrace", kind="spool_full"}', values: 0 1x4 0x4 }
      - { series: 'headrace_problem{job="headrace", kind="rows_repeated"}', values: 0 1x4 0x4 }
      - { series: 'headrace_problem{job="headrace", kind="topic_missing"}', values: 0 1x4 0x4 }
      - { series: 'headrace_problem{job="headrace", kind="ingest_stopped"}', values: 0 1x4 0x4 }
      - { series: 'headrace_problem{job="headrace", kind="label_missing", job_name="ctr"}', values: _ 1x4 stale }
      - { series: 'headrace_problem{job="headrace", kind="ranks_missing", job_name="ctr"}', values: _ 1x4 stale }
      - { series: 'headrace_problem{job="headrace", kind="stream_idle", job_name="ctr"}', values: _ 1x4 stale }
      - { series: 'headrace_problem{job="headrace", kind="clock_skew"}', values: 0 0 0 1 0x5 }
      - { series: 'headrace_notice{job="headrace", kind="batch_waiting", job_name="ctr"}', values: 1x9 }
      # An idle stream breaches max_idle with no lag, so no stage is to blame.
      - { series: 'headrace_job_sla_breached{job="headrace", job_name="ctr"}', values: 0 1x4 0x4 }
      - { series: 'headrace_job_lag_seconds{job="headrace", job_name="ctr"}', values: 0x9 }
      - { series: 'headrace_job_stage_lag_seconds{job="headrace", job_name="ctr", stage="spool"}', values: 0x9 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m, exp_samples: [] }
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="HeadraceProblem", kind="rows_rejected"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="requests_refused"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="spool_full"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="rows_repeated"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="topic_missing"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="ingest_stopped"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="label_missing", job_name="ctr"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="ranks_missing", job_name="ctr"}', value: 1 }
          - { labels: '{alertname="HeadraceProblem", kind="stream_idle", job_name="ctr"}', value: 1 }
      - { expr: *firing, eval_time: 7m, exp_samples: [] }

  - name: underived rows alert, but not behind a backfill that moves or while the deriver gains
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_problem{job="headrace", kind="derive_delayed"}', values: 0x5 1x14 }
      - { series: 'headrace_section_lag_seconds{job="headrace", section="slow"}', values: 0+60x20 }
      - { series: 'headrace_section_stalled_seconds{job="headrace", section="slow"}', values: 1x20 }
      - { series: 'headrace_section_backfill_share{job="headrace", section="slow"}', values: 1x20 }
      - { series: 'headrace_section_lag_seconds{job="headrace", section="added"}', values: 0+60x20 }
      - { series: 'headrace_section_stalled_seconds{job="headrace", section="added"}', values: 1x9 60+60x10 }
      - { series: 'headrace_section_backfill_share{job="headrace", section="added"}', values: 0+0.05x9 0.45x10 }
      - { series: 'headrace_section_losing_ground{job="headrace", section="slow"}', values: 0x3 1x16 }
      - { series: 'headrace_section_losing_ground{job="headrace", section="added"}', values: 0x3 1x16 }
      - { series: 'headrace_section_lag_seconds{job="headrace", section="gaining"}', values: 3000-60x20 }
      - { series: 'headrace_section_losing_ground{job="headrace", section="gaining"}', values: 0x20 }
      - { series: 'headrace_section_backfill_share{job="headrace", section="gaining"}', values: 1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - { labels: '{alertname="HeadraceDeriveDelayed", section="slow"}', value: 1 }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="HeadraceDeriveDelayed", section="slow"}', value: 1 }
          - { labels: '{alertname="HeadraceDeriveDelayed", section="added"}', value: 1 }

  - name: lasting disorder and skew alert, and a short import of old rows does not
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_out_of_order_share{job="headrace"}', values: 0.9x5 0.01x14 0.2x20 }
      - { series: 'headrace_served_differently_share{job="headrace"}', values: 0.04x20 0.1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 19m, exp_samples: [] }
      - expr: *firing
        eval_time: 38m
        exp_samples:
          - { labels: '{alertname="HeadraceRowsOutOfOrder"}', value: 1 }
          - { labels: '{alertname="HeadraceServedDifferently"}', value: 1 }

  - name: a stale model names the cause, old weights on a quiet stream do not alert, and no server does
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_model_sla_breached{job="headrace", model="ranker"}', values: 0 1 0 0 1x4 0x9 }
      - { series: 'headrace_problem{job="headrace", kind="model_stale"}', values: 0 1 0 0 1x4 0x9 }
      - { series: 'headrace_model_delayed_by{job="headrace", model="ranker", cause="saving"}', values: 1x18 }
      - { series: 'headrace_model_delayed_by{job="headrace", model="ranker", cause="training"}', values: 0x18 }
      - { series: 'headrace_model_sla_breached{job="headrace", model="quiet"}', values: 0x18 }
      - { series: 'headrace_model_age_seconds{job="headrace", model="quiet"}', values: 3600+60x18 }
      - { series: 'headrace_model_delayed_by{job="headrace", model="quiet", cause="saving"}', values: 1x18 }
      - { series: 'headrace_problem{job="headrace", kind="follower_gone"}', values: 0x11 1x6 }
      - { series: 'headrace_stage_down{job="headrace", stage="model"}', values: 0x11 1x6 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m, exp_samples: [] }
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="HeadraceModelStale", model="ranker", cause="saving"}', value: 1 }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="HeadraceStageDown", stage="model"}', value: 1 }

  - name: a trainer that stays away alerts, and one that restarts does not
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_job_gone{job="headrace", job_name="ctr"}', values: 1x20 }
      - { series: 'headrace_stage_down{job="headrace", stage="trainer"}', values: 1x20 }
      - { series: 'headrace_job_gone{job="headrace", job_name="restarted"}', values: 1x5 0x14 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="HeadraceTrainerGone", job_name="ctr"}', value: 1 }

  - name: waiting for workers is a stall, and waiting for new data is not
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_job_time_share{job="headrace", job_name="ctr", cause="worker_cpu"}', values: 0.3x20 }
      - { series: 'headrace_job_time_share{job="headrace", job_name="ctr", cause="storage"}', values: 0.02x20 }
      - { series: 'headrace_job_time_share{job="headrace", job_name="ctr", cause="no_new_data"}', values: 0.6x20 }
      - { series: 'headrace_workers{job="headrace"}', values: 2x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="HeadraceTrainerStalled", job_name="ctr", cause="worker_cpu"}', value: 1 }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="HeadraceTrainerStalled", job_name="ctr", cause="worker_cpu"}', value: 1 }
          - { labels: '{alertname="HeadraceWorkersShort"}', value: 1 }

  - name: a dead ingest node is seen with no job running
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'up{job="headrace", instance="ingest-0"}', values: 1 0x20 }
      - { series: 'headrace_stage_down{job="headrace", stage="spool"}', values: 0 1x20 }
      - { series: 'headrace_stage_down{job="headrace", stage="table"}', values: 0x20 }
      - { series: 'headrace_stage_lag_seconds{job="headrace", stage="spool"}', values: 0+60x20 }
      - { series: 'headrace_stage_lag_seconds{job="headrace", stage="trainer"}', values: 9000x20 }
      - { series: 'headrace_node_silent_seconds{job="headrace", role="ingest", node="a"}', values: 0+60x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="HeadraceProcessDown", instance="ingest-0"}', value: 1 }
          - { labels: '{alertname="HeadraceStageDown", stage="spool"}', value: 1 }
          - { labels: '{alertname="HeadraceNodeSilent", role="ingest", node="a"}', value: 1 }
          - { labels: '{alertname="HeadraceWritesDelayed", stage="spool"}', value: 1 }

  - name: a master that leaves service discovery is missed
    interval: 1m
    input_series:
      - { series: 'up{job="headrace", instance="worker"}', values: 1x10 }
      - { series: 'headrace_workers_wanted{job="headrace"}', values: 1 1 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 3m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="HeadraceMasterMissing"}', value: 1 }

  - name: scraping nothing at all is not health
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="HeadraceMasterMissing"}', value: 1 }

  - name: refusals and failures alert when they last
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_ingest_requests_refused_total{job="headrace", reason="busy"}', values: 0+5x40 }
      - { series: 'headrace_ingest_requests_refused_total{job="headrace", reason="invalid"}', values: 0 1x40 }
      - { series: 'headrace_store_read_failures_total{job="headrace"}', values: 0+2x40 }
      - { series: 'headrace_upkeep_failures_total{job="headrace"}', values: 0+1x40 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="HeadraceRequestsRefused", reason="busy"}', value: 1 }
          - { labels: '{alertname="HeadraceStoreFailing"}', value: 1 }
          - { labels: '{alertname="HeadraceUpkeepFailing"}', value: 1 }

  - name: upkeep that hangs alerts without a failure
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_upkeep_failures_total{job="headrace"}', values: 0x130 }
      - { series: 'headrace_upkeep_last_success_timestamp_seconds{job="headrace"}', values: 0+60x30 1800x100 }
    promql_expr_test:
      - { expr: *firing, eval_time: 110m, exp_samples: [] }
      - expr: *firing
        eval_time: 125m
        exp_samples:
          - { labels: '{alertname="HeadraceUpkeepFailing"}', value: 1 }

  - name: a dead click producer leaves nothing green, though every job stays fresh
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_job_sla_breached{job="headrace", job_name="ctr"}', values: 0x240 }
      - { series: 'headrace_ingest_rows_accepted_total{job="headrace", kind="events"}', values: 0+6000x240 }
      - { series: 'headrace_ingest_rows_accepted_total{job="headrace", kind="outcomes"}', values: 0+300x90 27000x150 }
      - { series: 'headrace_ingest_producer_rows_total{job="headrace", kind="events", producer="web"}', values: 0+6000x240 }
      - { series: 'headrace_ingest_producer_rows_total{job="headrace", kind="outcomes", producer="clicks"}', values: 0+300x90 27000x150 }
      - { series: 'headrace_ingest_producer_rows_total{job="headrace", kind="events", producer="one-off"}', values: 0+6000x5 30000x235 }
      - { series: 'headrace_join_outcome_silent{job="headrace", outcome="click"}', values: 0x94 1x145 }
      - { series: 'headrace_join_events_labelled_total{job="headrace", outcome="click"}', values: 0+300x90 27000x150 }
      - { series: 'headrace_join_events_matched_total{job="headrace"}', values: 0+300x90 27000x150 }
      - { series: 'headrace_join_events_unmatched_total{job="headrace"}', values: 0+5700x90 519000+6000x149 }
      - { series: 'headrace_join_outcomes_matched_total{job="headrace"}', values: 0+300x90 27000x150 }
      - { series: 'headrace_join_outcomes_late_total{job="headrace"}', values: 0x240 }
      - { series: 'headrace_join_outcomes_unmatched_total{job="headrace"}', values: 0+3x90 270x150 }
      - { series: 'headrace_label_rows_total{job="headrace", label="click"}', values: 0+6000x240 }
      - { series: 'headrace_label_sum_total{job="headrace", label="click"}', values: 0+300x90 27000x150 }
    promql_expr_test:
      - { expr: *firing, eval_time: 90m, exp_samples: [] }
      - expr: *firing
        eval_time: 97m
        exp_samples:
          - { labels: '{alertname="HeadraceOutcomeSilent", outcome="click"}', value: 1 }
      - expr: *firing
        eval_time: 240m
        exp_samples:
          - { labels: '{alertname="HeadraceOutcomeSilent", outcome="click"}', value: 1 }
          - { labels: '{alertname="HeadraceLabelRateShifted", outcome="click"}', value: 1 }
          - { labels: '{alertname="HeadraceLabelRateShifted", label="click"}', value: 1 }
          - { labels: '{alertname="HeadraceSourceSilent", kind="outcomes"}', value: 1 }
          - { labels: '{alertname="HeadraceProducerSilent", kind="outcomes", producer="clicks"}', value: 1 }

  - name: a label that triples alerts, and a rare one that pauses does not
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_label_rows_total{job="headrace", label="click"}', values: 0+6000x100 }
      - { series: 'headrace_label_sum_total{job="headrace", label="click"}', values: 0+300x70 21900+900x29 }
      - { series: 'headrace_label_rows_total{job="headrace", label="rare"}', values: 0+6000x100 }
      - { series: 'headrace_label_sum_total{job="headrace", label="rare"}', values: 0+1x70 70x29 }
    promql_expr_test:
      - { expr: *firing, eval_time: 70m, exp_samples: [] }
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="HeadraceLabelRateShifted", label="click"}', value: 1 }

  - name: a source stays silent after its series have gone
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_topic_rows_total{job="headrace", topic="clicks"}', values: 0+60x90 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 90m, exp_samples: [] }
      - expr: *firing
        eval_time: 150m
        exp_samples:
          - { labels: '{alertname="HeadraceSourceSilent", topic="clicks"}', value: 1 }

  - name: the join misses outcomes, gives up on a source and meets a foreign record
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_join_outcomes_matched_total{job="headrace"}', values: 0+95x20 1960+60x40 }
      - { series: 'headrace_join_outcomes_late_total{job="headrace"}', values: 0+3x20 98+38x40 }
      - { series: 'headrace_join_outcomes_unmatched_total{job="headrace"}', values: 0+2x61 }
      - { series: 'headrace_join_stalls_given_up_total{job="headrace"}', values: 0x30 1x30 }
      - { series: 'headrace_compactor_records_unusable_total{job="headrace"}', values: 0x30 1x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 25m, exp_samples: [] }
      - expr: *firing
        eval_time: 55m
        exp_samples:
          - { labels: '{alertname="HeadraceJoinMatchRateLow"}', value: 1 }
          - { labels: '{alertname="HeadraceJoinGaveUp"}', value: 1 }
          - { labels: '{alertname="HeadraceRecordsUnusable"}', value: 1 }

  - name: a feature turns null and a list shrinks, while one that was always sparse stays quiet
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_feature_rows_total{job="headrace", feature="price"}', values: 0+6000x120 }
      - { series: 'headrace_feature_nulls_total{job="headrace", feature="price"}', values: 0x90 3000+3000x29 }
      - { series: 'headrace_feature_rows_total{job="headrace", feature="history"}', values: 0+6000x120 }
      - { series: 'headrace_feature_nulls_total{job="headrace", feature="history"}', values: 0x120 }
      - { series: 'headrace_feature_list_items_total{job="headrace", feature="history"}', values: 0+60000x90 5406000+6000x29 }
      - { series: 'headrace_feature_rows_total{job="headrace", feature="tags"}', values: 0+6000x120 }
      - { series: 'headrace_feature_nulls_total{job="headrace", feature="tags"}', values: 0+5400x120 }
      - { series: 'headrace_feature_list_items_total{job="headrace", feature="tags"}', values: 0+1800x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 90m, exp_samples: [] }
      - expr: *firing
        eval_time: 115m
        exp_samples:
          - { labels: '{alertname="HeadraceNullShareShifted", feature="price"}', value: 1 }
          - { labels: '{alertname="HeadraceListLengthShifted", feature="history"}', value: 1 }

  - name: rejects alert above one row in a hundred, from requests or from topics
    interval: 1m
    input_series:
      - *scraped
      - *master
      - { series: 'headrace_ingest_rows_accepted_total{job="headrace", kind="events"}', values: 0+1000x20 }
      - { series: 'headrace_ingest_rows_rejected_total{job="headrace", kind="events"}', values: 0+5x20 }
      - { series: 'headrace_ingest_rows_accepted_total{job="headrace", kind="outcomes"}', values: 0x20 }
      - { series: 'headrace_ingest_rows_rejected_total{job="headrace", kind="outcomes"}', values: 0+50x20 }
      - { series: 'headrace_topic_rows_total{job="headrace", topic="views"}', values: 0+1000x20 }
      - { series: 'headrace_topic_records_rejected_total{job="headrace"}', values: 0+50x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="HeadraceRowsRejected", kind="outcomes"}', value: 1 }
          - { labels: '{alertname="HeadraceRowsRejected"}', value: 1 }
