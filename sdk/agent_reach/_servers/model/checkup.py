"""The results of `doctor`'s checks, by the component (`leg`) that each is about."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Leg = Literal["agent", "sidecar", "peer", "control_plane", "etcd", "model", "clock"]
Verdict = Literal["ok", "warning", "broken", "unchecked"]

LEGS: tuple[Leg, ...] = get_args(Leg)


class Finding(Struct, frozen=True):
    """What one check found."""

    leg: Leg
    status: Verdict
    detail: str
    advice: Annotated[str, Meta(description="What to try.")] = ""
    subject: Annotated[str, Meta(description="The instance, sidecar or address that it is about.")] = ""


class Checkup(Struct):
    """At least one finding for each leg."""

    broken: Annotated[list[Leg], Meta(description="The legs that are broken; empty if all is well.")]
    findings: list[Finding]
    sidecar: Annotated[str, Meta(description="The id of the sidecar that was asked, once it has one.")] = ""

    @classmethod
    def of(cls, findings: Iterable[Finding], sidecar: str = "") -> Checkup:
        """Keeps the first finding for each subject, and `unchecked` only for a leg with no other."""
        distinct: dict[tuple[Leg, str], Finding] = {}
        for finding in sorted(findings, key=lambda one: one.status == "unchecked"):
            if finding.status != "unchecked" or all(leg != finding.leg for leg, _ in distinct):
                distinct.setdefault((finding.leg, finding.subject or finding.detail), finding)
        kept = sorted(distinct.values(), key=lambda one: LEGS.index(one.leg))
        return cls(list(dict.fromkeys(one.leg for one in kept if one.status == "broken")), kept, sidecar)


def unchecked(why: str, *legs: Leg) -> list[Finding]:
    return [Finding(leg, "unchecked", why) for leg in legs]


def failing_agent(key: str, sidecar_id: str) -> Finding:
    """The finding for an unhealthy instance that is known only from the registry."""
    return Finding(
        "agent",
        "broken",
        f"`{key}` fails the health check of its sidecar, {sidecar_id}.",
        "Read the agent's log. `reach-sidecar-doctor`, run beside it, says what the check saw.",
        key,
    )
