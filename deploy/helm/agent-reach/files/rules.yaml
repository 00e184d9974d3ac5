# Prometheus rules, for the chart and for compose.yaml. See docs/reference/metrics.md.
groups:
  - name: agent-reach
    rules:
      # A caller's slip or a business error is `rejected`, which does not lower this.
      - record: agent:reach_success:ratio5m
        expr: >-
          sum by (mesh_namespace, agent) (rate(reach_results_total{result!="failed"}[5m]))
          / (sum by (mesh_namespace, agent) (rate(reach_results_total[5m])) > 0)

      # The agent's side sees every attempt, and the replies that came after their callers had left.
      - record: agent:reach_tokens:rate5m
        expr: sum by (mesh_namespace, agent) (rate(reach_tokens_total{side="inbound"}[5m]))

      - alert: ReachSuccessLow
        expr: agent:reach_success:ratio5m < 0.95
        for: 5m
        labels: {severity: warning}
        annotations: &success
          summary: >-
            Only {{ $value | humanizePercentage }} of calls
            {{ if $labels.agent }}to {{ $labels.mesh_namespace }}/{{ $labels.agent }}{{ else }}that found no agent{{ end }}
            end without a failure.
          description: Run `reachctl tail` to see the failures, and `reachctl doctor` to check the mesh.

      - alert: ReachSuccessVeryLow
        expr: agent:reach_success:ratio5m < 0.90
        for: 5m
        labels: {severity: error}
        annotations: *success

      - alert: ReachBreakerOpen
        expr: max by (mesh_namespace, agent) (reach_breakers_open) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls to {{ $value }} instance(s) of {{ $labels.mesh_namespace }}/{{ $labels.agent }} are paused.
          description: Check the agent's log. A breaker closes when a call through that sidecar succeeds.

      # The offset keeps the jump out of its own baseline. The floor spares an agent that was idle.
      - alert: ReachTokenRateJump
        expr: >-
          agent:reach_tokens:rate5m > 3 * avg_over_time(agent:reach_tokens:rate5m[1h] offset 15m)
          and agent:reach_tokens:rate5m > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.mesh_namespace }}/{{ $labels.agent }} spends {{ $value | humanize }} tokens a second,
            over three times its rate in the hour before.
          description: Run `reachctl top`, then `reachctl tail` to see who calls it.
