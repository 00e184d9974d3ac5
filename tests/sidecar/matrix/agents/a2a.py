import contextlib

from a2a.helpers import get_data_parts, new_data_part, new_text_part

from tests.harness.a2a_peer import serving
from tests.sidecar.matrix.work import WorkFailed

STREAMS = True


@contextlib.asynccontextmanager
async def serve(work, name):
    async def behaviour(context, task):
        (payload,), headers = get_data_parts(context.message.parts), context.call_context.state["headers"]
        if headers["reach-capability"] == "count":
            async for value in work.count(payload, headers):
                await task.add_artifact([new_data_part(value)])
        else:
            try:
                await task.add_artifact([new_data_part(await work.run(payload, headers))])
            except WorkFailed as error:
                await task.failed(task.new_agent_message([new_text_part(str(error))]))
                return
        await task.complete()

    async with serving(behaviour, skills=("work", "count")) as endpoint:
        yield {"name": name, "endpoint": endpoint}
