"""The table of `reachctl top`."""

from itertools import accumulate

from agent_reach._servers.model.insight import LATENCY_BOUNDS, AgentTraffic, Traffic
from agent_reach.reachctl.output import counted, plain, print_note, print_table

_HEADINGS = ("AGENT", "CALLS", "FAILED", "P50", "P95", "RETRIES", "TOKENS", "RUNNING", "QUEUED", "BREAKERS")


def print_traffic(traffic: Traffic, *, screen_lines: int | None = None) -> None:
    """Busiest first. On a screen, as many as fit above a summary and the notes."""
    agents = sorted(traffic.agents, key=_calls, reverse=True)
    shown = agents if screen_lines is None else agents[: max(1, screen_lines - 4 - 2 * len(traffic.notes))]
    if agents:
        print_table(_HEADINGS, map(_row, shown), wrap=False)
    else:
        print_note(f"No calls in the last {traffic.window} s.")
    if screen_lines is not None:
        count = f"{len(shown)} of {counted(len(agents), 'agent', 'agents')}"
        print_table([], [[""], [f"{count}, over {traffic.window} s. Ctrl-C quits."], *zip(traffic.notes)])


def _calls(agent: AgentTraffic) -> int:
    return sum(agent.codes.values())


def _row(agent: AgentTraffic) -> list[object]:
    calls, failures = _calls(agent), sum(minute.failures for minute in agent.minutes)
    return [
        f"{agent.namespace}/{agent.agent}",
        f"{calls:,}",
        plain(f"{failures:,} ({failures / calls:.0%})", "red") if failures and calls else 0,
        _quantile(agent.latencies, 0.5),
        _quantile(agent.latencies, 0.95),
        f"{agent.retries:,}",
        f"{agent.input_tokens + agent.output_tokens:,}",
        agent.running,
        agent.queued,
        plain(f"{len(agent.open_breakers)} open", "red") if agent.open_breakers else "-",
    ]


def _quantile(latencies: list[int], share: float) -> str:
    """The bound of the bucket that it falls in, since no more is known."""
    if not (calls := sum(latencies)):
        return "-"
    for bound, up_to in zip(LATENCY_BOUNDS, accumulate(latencies), strict=False):
        if up_to >= calls * share:
            return f"≤{bound * 1000:g}ms" if bound < 1 else f"≤{bound:g}s"
    return f">{LATENCY_BOUNDS[-1]:g}s"
