"""What a script can tell from the exit status."""

from agent_reach.errors import ReachError

FAILED = 1
BAD_INPUT = 2
NO_TARGET = 3
UNAVAILABLE = 4
REFUSED = 5
OUTCOME_UNKNOWN = 6
NOT_CONFIRMED = 7

_BY_STATUS = {
    400: BAD_INPUT,
    402: REFUSED,
    403: REFUSED,
    404: NO_TARGET,
    409: REFUSED,
    413: BAD_INPUT,
    422: BAD_INPUT,
    428: NOT_CONFIRMED,
    502: UNAVAILABLE,
    503: UNAVAILABLE,
    504: UNAVAILABLE,
    508: REFUSED,
}


def for_error(error: ReachError) -> int:
    """The outcome comes first, so that a script that retries on UNAVAILABLE never runs work twice."""
    if error.outcome == "unknown":
        return OUTCOME_UNKNOWN
    if error.outcome == "finished" or error.code == "agent_error":
        return FAILED
    if error.code == "ambiguous_route":
        return NO_TARGET
    return _BY_STATUS.get(error.status, FAILED)
