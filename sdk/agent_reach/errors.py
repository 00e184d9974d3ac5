"""The one table of errors, which serves HTTP, gRPC, the SDK and the docs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

Outcome = Literal["not_started", "finished", "unknown"]

_BY_CODE: dict[str, type[ReachError]] = {}


class ReachError(Exception):
    """A failure with a `code`, a `detail` that says what to do, and an `outcome`.

    `outcome` says whether the agent's work ran. Unless it is `not_started`, sending the call again
    may run the work twice. `extra` holds the problem's other members, such as `candidates` or `path`.
    """

    code: ClassVar[str] = "internal"
    status: int = 500
    outcome: Outcome = "not_started"

    def __init__(
        self,
        detail: str,
        *,
        outcome: Outcome | None = None,
        status: int | None = None,
        trace_id: str | None = None,
        **extra: Any,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.outcome = outcome or self.outcome
        self.status = status or self.status
        self.trace_id = trace_id
        self.extra = extra

    def __init_subclass__(cls) -> None:
        _BY_CODE.setdefault(cls.code, cls)

    @property
    def retry_after(self) -> float | None:
        """Seconds to wait before trying again, where the mesh or the agent said."""
        return self.extra.get("retry_after", 1 if self.status == 503 and self.code != "agent_error" else None)

    def once_started(self) -> ReachError:
        """Marks this error as raised by work that had begun, so that it cannot say `not_started`."""
        if self.outcome == "not_started":
            self.outcome = "finished"
        return self

    def to_problem(self) -> dict[str, Any]:
        """The error as RFC 9457 problem details."""
        return {
            "type": f"urn:agent-reach:error:{self.code}",
            "title": self.code.replace("_", " ").capitalize(),
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
            "outcome": self.outcome,
            "trace_id": self.trace_id,
            **self.extra,
        }

    @staticmethod
    def from_problem(problem: Mapping[str, Any]) -> ReachError:
        members = {name: value for name, value in problem.items() if name not in ("type", "title", "code")}
        return _BY_CODE.get(problem["code"], ReachError)(**members)


def error_classes() -> list[type[ReachError]]:
    return list(_BY_CODE.values())


class InvalidRequest(ReachError):
    """The request or document is malformed."""

    code, status = "invalid_request", 400


class BudgetExceeded(ReachError):
    """The chain has used up its tokens, calls or depth; `limit` says which."""

    code, status = "budget_exceeded", 402


class Forbidden(ReachError):
    """The caller's scope or credential does not allow this."""

    code, status = "forbidden", 403


class NotFound(ReachError):
    """Nothing has that name; `near` lists similar names."""

    code, status = "not_found", 404


class NoRoute(ReachError):
    """No capability fits the query; `candidates` lists the closest, and why each lost."""

    code, status = "no_route", 404


class AmbiguousRoute(ReachError):
    """More than one target could be meant; `candidates` lists them."""

    code, status = "ambiguous_route", 409


class InProgress(ReachError):
    """An earlier call with this idempotency key is still running."""

    code, status, outcome = "in_progress", 409, "unknown"


class Conflict(ReachError):
    """Someone else changed the document since it was read."""

    code, status = "conflict", 409


class ResultUnavailable(ReachError):
    """The work for this idempotency key finished, but its result is gone."""

    code, status, outcome = "result_unavailable", 410, "finished"


class TooLarge(ReachError):
    """The input is past a limit of size or nesting, which `detail` names."""

    code, status = "too_large", 413


class InvalidPayload(ReachError):
    """The payload does not match the input schema, or words did not give it; see `field` and `missing`."""

    code, status = "invalid_payload", 422


class KeyReused(ReachError):
    """This idempotency key was used with another payload."""

    code, status = "key_reused", 422


class ConfirmationRequired(ReachError):
    """The call would change something on the mesh's reading of its words; send `proposal` to run it."""

    code, status = "confirmation_required", 428

    @property
    def proposal(self) -> dict[str, Any]:
        """`agent`, `capability`, `namespace` and `payload`: a request that runs as it stands."""
        return dict(self.extra["proposal"])


class OutcomeUnknown(ReachError):
    """The call was sent and its reply was lost, so the work may have run."""

    code, status, outcome = "outcome_unknown", 502, "unknown"


class InvalidResponse(ReachError):
    """The agent's reply cannot be read, or does not match its output schema."""

    code, status, outcome = "invalid_response", 502, "finished"


class Unreachable(ReachError):
    """The check before registration could not reach the agent or its sidecar."""

    code, status = "unreachable", 502


class Overloaded(ReachError):
    """The target has no free slot, and its queue is full or too slow."""

    code, status = "overloaded", 503


class CircuitOpen(ReachError):
    """Every instance of the target has been failing, and is being given time to recover."""

    code, status = "circuit_open", 503


class Unavailable(ReachError):
    """Something that the call needs is down: the agent, a sidecar, the control plane or the model."""

    code, status = "unavailable", 503


class DeadlineExceeded(ReachError):
    """Time ran out; `limit` names the timeout that fired."""

    code, status, outcome = "deadline_exceeded", 504, "unknown"


class LoopDetected(ReachError):
    """The call would return to an agent that is already in its chain; `path` shows the loop."""

    code, status = "loop_detected", 508


class AgentError(ReachError):
    """The agent answered with an error. The status is its own, and `reply` is what it said."""

    code, status, outcome = "agent_error", 500, "finished"

    @property
    def reply(self) -> Any:
        return self.extra.get("reply")
