"""An agent's description comes from its document, or else from the server."""

import asyncio

import pytest
from mcp.server.mcpserver import MCPServer

from agent_reach._servers.model.discovered import MAX_DESCRIPTION, description_from
from tests.harness import a2a_peer, mcp_peer

DECLARED = [{"name": "work", "description": "Works"}]


async def described(pair, endpoint, **document):
    stored = await asyncio.to_thread(pair.far.register, name="peer", endpoint=endpoint, **document)
    return stored.get("description", "")


@pytest.mark.parametrize("wrap", [lambda app: app, mcp_peer.handshake_only], ids=["stateless", "handshake"])
@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ({"description": "Reads files", "title": "Files", "instructions": "Be brief"}, "Reads files"),
        ({"title": "Files", "instructions": "Be brief"}, "Files"),
        ({"instructions": "Use it\n  for files"}, "Use it for files"),
    ],
)
async def test_an_mcp_server_supplies_it(pair, wrap, said, expected):
    async with mcp_peer.serving(wrap(MCPServer("peer", **said).streamable_http_app())) as endpoint:
        assert await described(pair, endpoint) == expected
        assert await described(pair, endpoint, capabilities=DECLARED) == expected
        assert await described(pair, endpoint, description="Mine") == "Mine"


async def test_an_a2a_card_supplies_it_and_the_served_card_shows_it(pair):
    async with a2a_peer.serving(None) as endpoint:
        assert await described(pair, endpoint, description="Mine") == "Mine"
        assert await described(pair, endpoint, capabilities=DECLARED) == "A peer"
        assert await described(pair, endpoint) == "A peer"
        card = await asyncio.to_thread(pair.far.http.get, "/a2a/peer/.well-known/agent-card.json")
    assert card.json()["description"] == "A peer"


def test_it_is_bounded_and_what_is_not_text_is_passed_over():
    assert description_from(None, 7, {"a": 1}, " \n", "Files") == "Files"
    assert len(description_from("很长" * 100_000)) == MAX_DESCRIPTION
