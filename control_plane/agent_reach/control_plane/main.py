"""The `reach-control` program."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import os
import sys
from dataclasses import fields
from datetime import timedelta
from pathlib import Path
from typing import Any

from agent_reach._servers.daemon.address import Address, web_url
from agent_reach._servers.daemon.program import Program
from agent_reach.control_plane.claims.quota import DEFAULT_MAX_CLAIMS
from agent_reach.control_plane.identity.authority import LIFETIME, MAX_LIFETIME
from agent_reach.control_plane.replica import ReplicaSettings, run_replica
from agent_reach.control_plane.store.etcd_access import add_etcd_flags, read_etcd_flags
from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.model.duration import Duration


def main() -> None:
    program = Program("reach-control", "Agent-Reach's control plane: the registry, the policy and routing.")
    program.flag(
        "--listen",
        "HOST:PORT",
        "where sidecars join and reachctl connects",
        parse=Address.parse,
        required=True,
    )
    program.flag(
        "--data", "DIR", "holds the root key, admin.token and the SQLite store", parse=Path, required=True
    )
    add_etcd_flags(program)
    program.flag(
        "--mesh-listen",
        "HOST:PORT",
        "the mutual-TLS port for sidecars",
        parse=Address.parse,
        default="127.0.0.1:0",
    )
    program.flag(
        "--http", "HOST:PORT", "serves the console, /healthz, /readyz and /metrics", parse=Address.parse
    )
    program.flag("--console-url", "URL", "where browsers reach the console, if not at --http", parse=web_url)
    program.flag("--jaeger-url", "URL", "Jaeger's web page, for the console's links", parse=web_url)
    program.flag("--root", "FILE", "the root key and certificate, if not root.pem in --data", parse=Path)
    program.flag(
        "--certificate-lifetime",
        "DURATION",
        "how long certificates last; two thirds of it is the longest outage that sidecars ride out",
        parse=_certificate_lifetime,
        default=f"{LIFETIME.days}d",
    )
    program.flag("--kubernetes-audience", "AUDIENCE", "lets pods join with ServiceAccount tokens for it")
    program.flag("--policy", "FILE", "a policy to apply, unless it is the file last applied", parse=Path)
    program.flag(
        "--reap-after",
        "DURATION",
        "how long a silent sidecar's agents are kept",
        parse=_duration,
        default="5m",
    )
    program.flag(
        "--max-claims",
        "COUNT",
        "how many idempotency keys the store may hold; one top-level namespace gets at most half",
        parse=_count,
        default=str(DEFAULT_MAX_CLAIMS),
    )
    # Telling every sidecar of a change would otherwise set off collections, which scan the whole registry.
    gc.set_threshold(5000)
    # A thread that is downloading or embedding cannot be stopped, and Python would wait for it.
    try:
        program.run(_serve)
        status = 0
    except SystemExit as ending:
        status = int(ending.code or 0)
    sys.stdout.flush()
    os._exit(status)


async def _serve(flags: argparse.Namespace, stopping: asyncio.Event) -> None:
    etcd, etcd_access = read_etcd_flags(flags)
    given: dict[str, Any] = vars(flags) | {"etcd": etcd, "etcd_access": etcd_access}
    settings = ReplicaSettings(**{field.name: given[field.name] for field in fields(ReplicaSettings)})
    try:
        async with asyncio.TaskGroup() as tasks:
            replica = tasks.create_task(run_replica(settings))
            await stopping.wait()
            replica.cancel()
    except* ReachError as failures:
        raise _first(failures) from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _certificate_lifetime(text: str) -> timedelta:
    with contextlib.suppress(ValueError):
        if timedelta(seconds=5) <= (lifetime := timedelta(seconds=Duration.parse(text))) <= MAX_LIFETIME:
            return lifetime
    raise InvalidRequest(f"--certificate-lifetime takes from 5s to {MAX_LIFETIME.days}d, got {text!r}.")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise InvalidRequest(f"--max-claims takes a whole number above 0, such as 100000, got {text!r}.")
    return int(text)


def _duration(text: str) -> Duration:
    try:
        return Duration.parse(text)
    except ValueError as error:
        raise InvalidRequest(f"--reap-after: {error}.") from None
