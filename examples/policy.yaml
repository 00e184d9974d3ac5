# reachctl policy apply -f examples/policy.yaml
# Keys left out take their defaults. `reachctl policy get` shows them all.
timeout:
  process: 10s
retry_policy:
  max_attempts: 2
grants:  # namespaces are isolated; this opens one capability to another team
  - {from: support, to: finance, capabilities: [invoice_total]}
overrides:  # other settings for one agent
  - agent: word_counter
    timeout: {process: 500ms}
