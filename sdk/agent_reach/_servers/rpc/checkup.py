"""Turns a replica's status into findings, for the sidecar's doctor and for reachctl's."""

from __future__ import annotations

from agent_reach._servers.model.checkup import Finding, Verdict, unchecked
from agent_reach.v1.doctor_pb2 import CheckResponse

CHECK_SECONDS = 8  # longer than the replica waits for its store

_NOTICEABLE_SKEW = 5
_HARMFUL_SKEW = 60


def replica_findings(reply: CheckResponse, *, asked_at: float, heard_at: float, asker: str) -> list[Finding]:
    """The times are Unix seconds on the clock of `asker`."""
    return [_store(reply), _model(reply), _clock(reply, asked_at, heard_at, asker)]


def unreached_replica(detail: str, advice: str, subject: str = "") -> list[Finding]:
    return [
        Finding("control_plane", "broken", detail, advice, subject),
        *unchecked("This is checked through the control plane.", "etcd", "model", "clock"),
    ]


def _store(reply: CheckResponse) -> Finding:
    if not reply.store_problem:
        return Finding("etcd", "ok", f"The store, {reply.store}, takes reads and writes.")
    remedy = (
        "Run `etcdctl endpoint status` and `etcdctl alarm list`: most members must be up, with room left. "
        "Check --etcd and its credentials."
        if reply.store == "etcd"
        else "Check that the disk under the control plane's --data has room and can be written."
    )
    return Finding(
        "etcd",
        "broken",
        reply.store_problem,
        f"{remedy} Meanwhile calls go on, but for unsafe ones with an idempotency key; changes wait.",
    )


def _model(reply: CheckResponse) -> Finding:
    if reply.model_failed:
        advice = (
            "Check `routing.model` in the policy. With no internet, put the model in the image or a volume. "
            "Calls by name need no model."
        )
        return Finding("model", "warning" if reply.model_serves else "broken", reply.model_state, advice)
    if reply.model_serves:
        return Finding("model", "ok", reply.model_state)
    return Finding("model", "warning", reply.model_state, "Wait: calls by words are held until it is ready.")


def _clock(reply: CheckResponse, asked_at: float, heard_at: float, asker: str) -> Finding:
    # A request arrives after it was sent, and so does its answer. Only what breaks that order is skew,
    # so a slow network or a busy process can never pass for it.
    ahead, behind = asked_at - reply.received_at, reply.answered_at - heard_at
    skew = max(ahead, behind)
    if skew < _NOTICEABLE_SKEW:
        return Finding("clock", "ok", f"The clock of {asker} agrees with the control plane's.")
    status: Verdict = "broken" if skew >= _HARMFUL_SKEW else "warning"
    side = "ahead of" if ahead > behind else "behind"
    return Finding(
        "clock",
        status,
        f"The clock of {asker} is {skew:.0f} s {side} the control plane's.",
        "Run NTP on both hosts. At about an hour of skew, new certificates are refused.",
    )
