"""Formats a call record, and prints it as one line."""

import sys
import time

from rich.console import Console
from rich.text import Text

from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.model.reports import ended_at
from agent_reach.reachctl.options import Format
from agent_reach.reachctl.output import as_json, as_yaml, counted, plain


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f}s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f}ms"


def format_time(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def format_caller(record: CallRecord) -> str:
    if record.caller:
        return f"{record.caller_namespace}/{record.caller}"
    return f"(client in {record.caller_namespace})" if record.caller_namespace else "(client)"


def format_target(record: CallRecord) -> str:
    if not record.agent:
        return "(no target)"
    return f"{record.namespace}/{record.agent} {record.capability}".rstrip()


def format_status(record: CallRecord) -> Text:
    if record.code == "ok":
        return plain("ok (replayed)" if record.replayed else "ok", "green")
    doubt = ", may have run" if record.outcome == "unknown" else ""
    return plain(f"{record.code} ({record.status}{doubt})", "red")


def format_tokens(record: CallRecord) -> str:
    used = record.input_tokens or record.output_tokens
    return f"tokens {record.input_tokens:,} in, {record.output_tokens:,} out" if used else ""


def print_call(console: Console, record: CallRecord, output: Format | None) -> None:
    if output == Format.json:
        print(as_json(record, indent=0))
    elif output == Format.yaml:
        print(f"---\n{as_yaml(record)}", end="")
    else:
        console.print(_line(record), soft_wrap=True)
    sys.stdout.flush()


def _line(record: CallRecord) -> Text:
    retries = len(record.failed_attempts or ())
    parts = [
        plain(f"{format_time(ended_at(record))} {record.trace_id}", "dim"),
        Text(format_duration(record.seconds).rjust(7)),
        plain(f"{format_caller(record)} → {format_target(record)}"),
        format_status(record),
        plain(counted(retries, "retry", "retries") if retries else ""),
        plain("" if record.score is None else f"score {record.score:.2f}"),
        plain(format_tokens(record)),
    ]
    return Text("  ").join(part for part in parts if part)
