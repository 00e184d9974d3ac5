"""Logs on standard error: readable on a terminal, and one JSON object a line otherwise.

A record's `fields` join the JSON object, and its `terminal_suffix` ends the readable line.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import Iterator

import msgspec

from agent_reach._servers.daemon.backlog import Backlog

_MAX_WAITING_LINES = 5000
_LAST_LINES_SECONDS = 1
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escapes what would let someone's text forge a line or drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class _Readable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        text = record.message + getattr(record, "terminal_suffix", "")
        return f"{clock} {record.levelname:<7} {printable(text)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": round(record.created, 3),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpc reports a caller that leaves just as its reply is sent as an error, with a traceback."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


class _InBackground(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.backlog = Backlog("logs", self._write, _MAX_WAITING_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.backlog.add([self.format(record)])
        except Exception:
            self.handleError(record)

    def _write(self, lines: list[str], dropped: int) -> None:
        if dropped:
            message = f"{dropped} log lines were dropped, as standard error was not being read."
            lines.append(self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, message, (), None)))
        # Not through sys.stderr, whose lock a stuck thread would hold when the interpreter exits.
        data = "\n".join([*lines, ""]).encode(errors="backslashreplace")
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(2, data) :]


@contextlib.contextmanager
def logging_in_background() -> Iterator[None]:
    """Writes logs from a thread, so a blocked standard error drops lines and never delays a call."""
    handler = _InBackground()
    _install(handler)
    try:
        yield
    finally:
        handler.backlog.close(_LAST_LINES_SECONDS)


def configure_logging(level: str) -> None:
    _install(logging.StreamHandler())
    logging.getLogger("agent_reach").setLevel(level.upper())


def _install(handler: logging.Handler) -> None:
    handler.setFormatter(_Readable() if sys.stderr.isatty() else _Json())
    handler.addFilter(_is_worth_logging)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
