"""What happened in a run. Traffic, faults and agents write it, and only the checkers judge it.

Times are `time.monotonic()`, which all processes on a machine share.
"""

from msgspec import Struct

# As the agents know themselves to be, whatever the mesh was told.
UNSAFE = frozenset({"pay", "order"})


class Call(Struct, tag=True, gc=False):
    work: str  # shared by the repeats of a keyed call
    trace: str  # tells those repeats apart
    capability: str
    keyed: bool
    via: str
    timeout: float
    started: float
    ended: float = 0
    # `ok`, a problem's outcome, `not_sent` if the sidecar took no connection, or `no_answer`.
    outcome: str = ""
    code: str = ""
    detail: str = ""
    receipt: str = ""
    nested: bool = False
    stalls: tuple[tuple[float, float], ...] = ()  # when its client's own event loop did not run


class Execution(Struct, tag=True, gc=False):
    work: str
    trace: str
    capability: str
    host: str
    receipt: str  # unique, and sent back in the reply


class Change(Struct):
    """A registration or a removal. Those of one instance never overlap."""

    agent_id: str
    present: bool
    acknowledged: bool


class Fault(Struct):
    kind: str
    target: str
    started: float
    ended: float


class Memory(Struct):
    """What a server holds at rest, after a garbage collection."""

    calls: int  # how many it has handled so far
    objects: int  # the interpreter's allocated blocks
    heap_bytes: int


class History(Struct):
    calls: list[Call] = []
    executions: list[Execution] = []
    changes: list[Change] = []
    faults: list[Fault] = []
    # By sidecar, after the faults have stopped: each instance's status, and /v1/status.
    routes: dict[str, dict[str, str]] = {}
    counters: dict[str, dict[str, int]] = {}
    # By server that is never killed: a reading after each round of calls.
    memory: dict[str, list[Memory]] = {}
    tracebacks: dict[str, str] = {}
