import contextlib
import json

from agent_reach.http.events import Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, Response
from agent_reach.http.server import HttpServer
from tests.sidecar.matrix.work import WorkFailed

STREAMS = True


@contextlib.asynccontextmanager
async def serve(work, name):
    async def events(values):
        async with contextlib.aclosing(values):
            async for value in values:
                yield Event(json.dumps(value).encode()).encode()

    async def answer(request):
        payload, headers = (
            json.loads(request.body),
            {k.decode(): v.decode() for k, v in request.headers.items()},
        )
        if headers["reach-capability"] == "count":
            return Response(200, head=EVENT_STREAM_HEADERS, stream=events(work.count(payload, headers)))
        try:
            return Response(200, json.dumps(await work.run(payload, headers)).encode())
        except WorkFailed as error:
            return Response(404, json.dumps({"error": str(error)}).encode())

    server = HttpServer(answer)
    await server.start("127.0.0.1", 0)
    try:
        capabilities = [{"name": offered, "description": offered} for offered in ("work", "count")]
        yield {"name": name, "endpoint": f"http://127.0.0.1:{server.port}/", "capabilities": capabilities}
    finally:
        await server.close()
