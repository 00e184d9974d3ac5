import asyncio

import pytest

from agent_reach.client import AsyncReachClient, Feedback
from agent_reach.errors import InvalidRequest

QUERY = "zorblat the quux, please"


def test_feedback_is_given_listed_and_undone(client, node, offer):
    offer(lambda: "done")

    given = client.feedback(QUERY, "it", agent=node.name)

    assert client.call(query=QUERY, payload={}, broadcast=False).result == "done"
    assert client.list_feedback() == [given]
    assert client.undo_feedback(given.id) == [given]
    assert client.list_feedback() == []


def test_the_async_client_takes_many_at_once(sidecar):
    async def teach():
        async with AsyncReachClient(sidecar.url) as client:
            given = await client.add_feedback(
                Feedback(query=query, capability=None) for query in ("hi", "你好")
            )
            given.append(await client.feedback("bye", None))
            return await client.undo_feedback(*(one.id for one in given)), await client.list_feedback()

    undone, left = asyncio.run(teach())

    assert ({one.query for one in undone}, left) == ({"hi", "你好", "bye"}, [])


def test_undoing_needs_an_id(client):
    with pytest.raises(InvalidRequest, match="id"):
        client.undo_feedback()
