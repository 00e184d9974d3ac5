"""How the parts of a call record are put for people."""

import time

from rich.text import Text

from agent_reach._servers.model.record import CallRecord
from agent_reach.reachctl.output import plain


def span_of(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f}s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f}ms"


def clock_time(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def caller_of(record: CallRecord) -> str:
    if record.caller:
        return f"{record.caller_namespace}/{record.caller}"
    return f"(client in {record.caller_namespace})" if record.caller_namespace else "(client)"


def target_of(record: CallRecord) -> str:
    if not record.agent:
        return "(no target)"
    return f"{record.namespace}/{record.agent} {record.capability}".rstrip()


def ending_of(record: CallRecord) -> Text:
    if record.code == "ok":
        return plain("ok (replayed)" if record.replayed else "ok", "green")
    doubt = ", may have run" if record.outcome == "unknown" else ""
    return plain(f"{record.code} ({record.status}{doubt})", "red")


def tokens_of(record: CallRecord) -> str:
    used = record.input_tokens or record.output_tokens
    return f"tokens {record.input_tokens:,} in, {record.output_tokens:,} out" if used else ""
