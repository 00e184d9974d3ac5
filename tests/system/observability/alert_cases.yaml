# For `promtool test rules`. A value a minute; `0+96x30` starts at 0 and grows by 96, thirty times.
rule_files: [../../../deploy/helm/agent-reach/files/rules.yaml]

tests:
  - name: all is well, with a few failures, many slips, an idle agent and tokens that only double
    interval: 1m
    input_series:
      - {series: 'reach_results_total{mesh_namespace="n", agent="a", result="ok"}', values: 0+96x90}
      - {series: 'reach_results_total{mesh_namespace="n", agent="a", result="failed"}', values: 0+4x90}
      - {series: 'reach_results_total{mesh_namespace="n", agent="b", result="ok"}', values: 0+0x90}
      - {series: 'reach_results_total{mesh_namespace="n", agent="b", result="rejected"}', values: 0+500x90}
      - {series: 'reach_results_total{mesh_namespace="n", agent="idle", result="ok"}', values: 0+0x90}
      - {series: 'reach_results_total{mesh_namespace="n", agent="idle", result="failed"}', values: 7+0x90}
      - {series: 'reach_breakers_open{mesh_namespace="n", agent="a"}', values: 0+0x90}
      - {series: 'reach_tokens_total{mesh_namespace="n", agent="a", side="inbound"}', values: 0+6000x70 432000+12000x19}
      - {series: 'reach_tokens_total{mesh_namespace="n", agent="b", side="inbound"}', values: 0+0x70 600+600x19}
      - {series: 'reach_tokens_total{mesh_namespace="n", agent="b", side="outbound"}', values: 0+0x70 60000+60000x19}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[90m])", eval_time: 90m, exp_samples: []}

  - name: a lone failure of a quiet agent pages nobody
    interval: 1m
    input_series:
      - {series: 'reach_results_total{mesh_namespace="n", agent="a", result="ok"}', values: 0+0x30}
      - {series: 'reach_results_total{mesh_namespace="n", agent="a", result="failed"}', values: 0+0x10 1+0x19}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: 93% over two sidecars warns after five minutes, and is no error
    interval: 1m
    input_series:
      - {series: 'reach_results_total{mesh_namespace="n", agent="a", result="ok", instance="1"}', values: 0+93x30}
      - {series: 'reach_results_total{mesh_namespace="n", agent="a", result="failed", instance="2"}', values: 0+7x30}
    alert_rule_test:
      - {alertname: ReachSuccessLow, eval_time: 5m}
      - {alertname: ReachSuccessVeryLow, eval_time: 20m}
      - alertname: ReachSuccessLow
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, mesh_namespace: "n", agent: a}
            exp_annotations:
              summary: Only 93% of calls to n/a end without a failure.
              description: &look Run `reachctl tail` to see the failures, and `reachctl doctor` to check the mesh.

  - name: 88% is an error, also where routing fails before it finds an agent
    interval: 1m
    input_series:
      - {series: 'reach_results_total{result="rejected"}', values: 0+88x30}
      - {series: 'reach_results_total{result="failed"}', values: 0+12x30}
    alert_rule_test:
      - {alertname: ReachSuccessVeryLow, eval_time: 5m}
      - alertname: ReachSuccessVeryLow
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: error}
            exp_annotations:
              summary: Only 88% of calls that found no agent end without a failure.
              description: *look

  - name: a breaker that is open at two sidecars is one critical alert, until it closes
    interval: 1m
    input_series:
      - {series: 'reach_breakers_open{mesh_namespace="n", agent="a", instance="1"}', values: 0 1 0}
      - {series: 'reach_breakers_open{mesh_namespace="n", agent="a", instance="2"}', values: 0 1 0}
    alert_rule_test:
      - {alertname: ReachBreakerOpen, eval_time: 2m}
      - alertname: ReachBreakerOpen
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, mesh_namespace: "n", agent: a}
            exp_annotations:
              summary: Calls to 1 instance(s) of n/a are paused.
              description: Check the agent's log. A breaker closes when a call through that sidecar succeeds.

  - name: tokens at five times the hour before
    interval: 1m
    input_series:
      - {series: 'reach_tokens_total{mesh_namespace="n", agent="a", side="inbound"}', values: 0+6000x70 450000+30000x19}
    alert_rule_test:
      - {alertname: ReachTokenRateJump, eval_time: 74m}
      - alertname: ReachTokenRateJump
        eval_time: 82m
        exp_alerts:
          - exp_labels: {severity: warning, mesh_namespace: "n", agent: a}
            exp_annotations:
              summary: n/a spends 500 tokens a second, over three times its rate in the hour before.
              description: Run `reachctl top`, then `reachctl tail` to see who calls it.
