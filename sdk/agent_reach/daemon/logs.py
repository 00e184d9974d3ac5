"""Logs on standard error: readable on a terminal, and one JSON object a line otherwise."""

from __future__ import annotations

import logging
import re
import sys
import time

import msgspec

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escapes what would let someone's text forge a line or drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class _Readable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        return f"{clock} {record.levelname:<7} {printable(record.message)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": round(record.created, 3),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpc reports a caller that leaves just as its reply is sent as an error, with a traceback."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Readable() if sys.stderr.isatty() else _Json())
    handler.addFilter(_is_worth_logging)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("agent_reach").setLevel(level.upper())
