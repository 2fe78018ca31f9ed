# For prometheus-adapter's --config: publishes the metric that the workers' autoscaler follows.
externalRules:
  - seriesQuery: headrace_workers_wanted{namespace!=""}
    resources:
      overrides:
        namespace: { resource: namespace }
    metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
