"""Sets up the call log from flags, and traces from OpenTelemetry's variables."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agent_reach._servers.daemon.program import Program
from agent_reach.errors import InvalidRequest
from agent_reach.sidecar.telemetry.call_log import CallLog, raw_log
from agent_reach.sidecar.telemetry.recorder import Sink


class Outputs(NamedTuple):
    sinks: list[Sink]
    sampler: Callable[[str], bool] | None  # set if traces are exported


def add_output_flags(program: Program) -> None:
    program.flag(
        "--log-calls",
        "N",
        "logs up to N calls a second, and as many failed ones; 0 logs none",
        parse=_rate,
        default="50",
    )
    program.flag(
        "--log-raw-replies",
        "on|off",
        "logs a reply that fails its schema, with whatever private data it holds",
        parse=_switch,
        default="off",
    )


@contextlib.contextmanager
def logs_and_traces(flags: argparse.Namespace) -> Iterator[Outputs]:
    raw_log.setLevel(logging.DEBUG if flags.log_raw_replies else logging.CRITICAL)
    sinks: list[Sink] = []
    sampler = None
    with contextlib.ExitStack() as closing:
        if flags.log_calls:
            call_log = CallLog(flags.log_calls)
            closing.callback(call_log.close)
            sinks.append(call_log.add)
        if _wants_traces():
            from agent_reach.sidecar.telemetry.traces import Traces  # only then is the SDK loaded

            traces = Traces()
            closing.callback(traces.close)
            sinks.append(traces.add)
            sampler = traces.samples
        yield Outputs(sinks, sampler)


def _wants_traces() -> bool:
    setting = os.environ.get
    return (
        bool(setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_ENDPOINT"))
        and setting("OTEL_SDK_DISABLED", "").lower() != "true"
        and setting("OTEL_TRACES_EXPORTER", "").lower() != "none"
    )


def _rate(text: str) -> int:
    if not text.isdecimal():
        raise InvalidRequest(f"--log-calls must be a whole number of calls a second, got {text!r}.")
    return int(text)


def _switch(text: str) -> bool:
    if text not in ("on", "off"):
        raise InvalidRequest(f"--log-raw-replies must be on or off, got {text!r}.")
    return text == "on"
