"""Traffic statistics and call filters, for the console and for `reachctl top`, `tail` and `trace`."""

from __future__ import annotations

from msgspec import Struct

# Upper bounds in seconds. A list of counts has one more, for the rest.
LATENCY_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 10, 30, 60, 120)
DEFAULT_WINDOW, MAX_WINDOW = 900, 3600  # seconds
MAX_CALLS = 2000  # a filter's largest limit


class Minute(Struct):
    start: int  # Unix seconds
    calls: int = 0
    failures: int = 0  # the mesh's 5xx and the agent's; not a caller's mistake or a business error
    tokens: int = 0


class AgentTraffic(Struct):
    """Calls to one agent in the window, as their callers saw them."""

    namespace: str
    agent: str
    minutes: list[Minute]  # oldest first; one with no calls is left out
    codes: dict[str, int]  # `ok`, or an error's code
    capabilities: dict[str, int]
    latencies: list[int]
    input_tokens: int
    output_tokens: int
    retries: int
    running: int  # now
    queued: int
    open_breakers: list[str]  # the instances that some sidecar has stopped calling


class Edge(Struct):
    """Who calls whom. `caller` is empty for a program that is no agent, or is hidden from the viewer."""

    caller_namespace: str
    caller: str
    namespace: str
    agent: str
    calls: int
    failures: int


class Traffic(Struct):
    window: int  # seconds
    agents: list[AgentTraffic]
    edges: list[Edge]
    notes: list[str]  # such as sidecars or replicas that did not answer


class CallFilter(Struct, frozen=True, kw_only=True):
    """Every field that is set must hold."""

    trace_id: str = ""  # or a task id or a context lifecycle id
    namespace: str = ""  # and those below it
    agent: str = ""
    caller: str = ""
    capability: str = ""
    code: str = ""
    failed: bool = False  # any code but `ok`
    slower_than: float = 0  # seconds
    text: str = ""  # part of a name, an id or a code
    ended_after: float = 0  # Unix seconds
    both_halves: bool = False  # otherwise only the caller's
    limit: int = 100  # the newest
