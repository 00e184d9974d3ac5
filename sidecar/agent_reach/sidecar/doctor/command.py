"""reach-sidecar-doctor: asks the sidecar beside it, for a pod or an image that has no reachctl."""

from __future__ import annotations

import argparse
import os
import sys

import msgspec

from agent_reach._client.blocking import BlockingPool
from agent_reach._client.operations import Operation, SidecarEndpoint
from agent_reach._servers.daemon.logs import printable
from agent_reach._servers.model.checkup import LEGS, Checkup, Finding, unchecked
from agent_reach.errors import InvalidRequest, ReachError

_TIMEOUT_SECONDS = 12  # the sidecar's checks run side by side, and the slowest gives up before this


def ask_sidecar(url: str | None) -> Checkup:
    """A sidecar that does not answer is a finding too. None means where the SDK looks by default."""
    gateway = SidecarEndpoint(url)
    decode = msgspec.json.Decoder(Checkup).decode
    try:
        return BlockingPool(gateway).perform(Operation(b"GET /v1/doctor", decode, timeout=_TIMEOUT_SECONDS))
    except ReachError as error:
        down = Finding(
            "sidecar",
            "broken",
            f"No sidecar answers at {gateway.url} ({error.code}).",
            "Check the address, start or restart `reach-sidecar`, and read its log. "
            "It listens on loopback, so ask from its own pod or host, or through `kubectl port-forward`.",
        )
        return Checkup.of([down, *unchecked("This is checked through a sidecar.", *LEGS)])


def print_checkup(checkup: Checkup) -> None:
    for finding in checkup.findings:
        status = "BROKEN" if finding.status == "broken" else finding.status
        print(printable(f"{status:<11}{_label(finding.leg):<15}{finding.detail}"))
        if finding.advice:
            print(printable(f"{'':<26}Try: {finding.advice}"))
    broken = ", ".join(map(_label, checkup.broken))
    print(f"\nBroken: {broken}." if broken else "\nNothing that was checked is broken.")


def _label(leg: str) -> str:
    return leg.replace("_", " ")


def main() -> None:
    parser = argparse.ArgumentParser(
        "reach-sidecar-doctor",
        description="Says which leg is broken, as a sidecar sees it. Exits 1 if any is.",
    )
    port = os.environ.get("REACH_PORT")
    parser.add_argument(
        "--url",
        default=os.environ.get("REACH_URL") or (port and f"http://127.0.0.1:{port}"),
        help="the sidecar's local API (REACH_URL, else REACH_PORT on loopback)",
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table", help="how to print")
    flags = parser.parse_args()
    try:
        checkup = ask_sidecar(flags.url)
    except InvalidRequest as error:
        parser.error(printable(error.detail))
    if flags.output == "json":
        print(msgspec.json.format(msgspec.json.encode(checkup)).decode())
    else:
        print_checkup(checkup)
    sys.exit(bool(checkup.broken))
