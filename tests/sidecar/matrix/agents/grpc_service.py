"""An existing gRPC service, known by reflection."""

import contextlib

import grpc

from tests.harness.grpc_peer import running, service
from tests.sidecar.matrix.work import WorkFailed

STREAMS = True


@contextlib.asynccontextmanager
async def serve(work, name):
    def arguments(job, context):
        return {"do": job.do, "text": job.text}, dict(context.invocation_metadata())

    async def run(job, context):
        try:
            return await work.run(*arguments(job, context))
        except WorkFailed as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))

    async def count(job, context):
        async for value in work.count(*arguments(job, context)):
            yield value

    async with running(service("shop.Worker", Work=run, Count=count)) as port:
        capabilities = [
            {"name": offered, "description": offered, "grpc_method": f"shop.Worker/{offered.title()}"}
            for offered in ("work", "count")
        ]
        yield {"name": name, "endpoint": f"grpc://127.0.0.1:{port}", "capabilities": capabilities}
