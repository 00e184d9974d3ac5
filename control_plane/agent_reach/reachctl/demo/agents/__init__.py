"""The sample agents. Each is a program of its own, which finds its sidecar through REACH_URL."""

# Each agent's module and name, its sidecar, and its job.
AGENTS = (
    ("customer_service", "A", "answers customers; asks order_agent"),
    ("report_agent", "A", "summarises long reports"),
    ("order_agent", "B", "looks up and cancels orders"),
    ("minutes_agent", "B", "summarises meetings"),
    ("contract_agent", "B", "summarises a contract's risks"),
    ("unit_converter", "B", "converts lengths; uses no SDK"),
)
