"""Parses and prints HOST:PORT addresses."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from agent_reach.errors import InvalidRequest, Unavailable


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        try:
            url = urlsplit("//" + text.strip())
            if url.hostname and url.port is not None and not url.path:
                return cls(url.hostname, url.port)
        except ValueError:
            pass
        raise InvalidRequest(f"Expected HOST:PORT, such as 127.0.0.1:7700, got {text!r}.")

    @classmethod
    def parse_list(cls, text: str) -> list[Address]:
        return [cls.parse(part) for part in text.split(",")]

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def cannot_listen(self, error: OSError, flag: str) -> Unavailable:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        return Unavailable(f"Cannot listen on {self}: {reason}. Stop what holds that port, or change {flag}.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def web_url(text: str) -> str:
    """Checks a flag that gives a URL for browsers."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text, re.ASCII):
        raise InvalidRequest(f"Give a URL with no query, such as http://127.0.0.1:9464, not {text!r}.")
    return text.rstrip("/")
