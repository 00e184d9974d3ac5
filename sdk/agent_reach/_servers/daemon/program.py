"""Runs a server: flags with REACH_… variables, signals, and errors without tracebacks."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from agent_reach._servers.daemon.heap import manage_memory
from agent_reach._servers.daemon.logs import configure_logging, printable
from agent_reach.errors import InvalidRequest, ReachError, TooLarge

Serve = Callable[[argparse.Namespace, asyncio.Event], Coroutine[Any, Any, None]]


class Program:
    def __init__(self, name: str, description: str) -> None:
        self._parser = argparse.ArgumentParser(name, description=description, allow_abbrev=False)
        self._repeated: dict[str, tuple[Callable[[str], Any], str]] = {}
        self.flag("--log-level", "LEVEL", "debug, info, warning or error", parse=_log_level, default="info")

    def flag(
        self,
        name: str,
        metavar: str,
        description: str,
        *,
        parse: Callable[[str], Any] = str,
        default: str | None = None,
        required: bool = False,
        repeated: bool = False,
    ) -> None:
        """Adds a flag. The variable of a repeated flag holds its values between commas."""
        variable = "REACH_" + name.lstrip("-").replace("-", "_").upper()
        value = os.environ.get(variable) or default
        action = self._parser.add_argument(
            name,
            metavar=metavar,
            help=f"{description} ({variable}{f'; default {default}' if default else ''})",
            type=parse,
            action="append" if repeated else "store",
            default=None if repeated else value,
            required=required and value is None,
        )
        if repeated:
            self._repeated[action.dest] = parse, value or ""

    def run(self, serve: Serve) -> None:
        """Calls `serve` with the flags and an event that SIGTERM or SIGINT sets."""

        async def main(flags: argparse.Namespace) -> None:
            manage_memory()
            stopping = asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stopping.set)
            await serve(flags, stopping)

        try:
            flags = self._parser.parse_args()
            for name, (parse, values) in self._repeated.items():
                setattr(flags, name, getattr(flags, name) or [parse(v) for v in values.split(",") if v])
            configure_logging(flags.log_level)
            allow_many_sockets()
            uvloop.run(main(flags))
        except ReachError as error:
            print(f"{self._parser.prog}: {printable(error.detail)}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InvalidRequest | TooLarge) else 1)


def allow_many_sockets() -> None:
    """Raises the open-file limit. Each waiting call holds a socket, and one queue can pass 1,024."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS may refuse its own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _log_level(text: str) -> str:
    if text.lower() not in ("debug", "info", "warning", "error"):
        raise InvalidRequest(f"--log-level must be debug, info, warning or error, got {text!r}.")
    return text
