"""Values and errors as HTTP responses."""

from starlette.responses import Response

from agent_reach.errors import ReachError
from agent_reach.http.message import problem_response
from agent_reach.model.codec import to_json


def json_response(value: object) -> Response:
    return Response(to_json(value), media_type="application/json", headers={"cache-control": "no-store"})


def error_response(error: ReachError) -> Response:
    problem = problem_response(error)
    headers = dict(line.split(": ") for line in problem.head.decode().splitlines())
    return Response(problem.body, problem.status, headers)
