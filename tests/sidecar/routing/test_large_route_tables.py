"""The route table by itself, fed the control plane's updates."""

import asyncio
import hashlib
import json
from types import SimpleNamespace

import pytest

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import NotFound
from agent_reach.model.agent import AGENT
from agent_reach.model.codec import to_json
from agent_reach.sidecar.control.publisher import Publisher
from agent_reach.sidecar.route_sync import RouteSync
from agent_reach.sidecar.routing.lookup import Lookup
from agent_reach.sidecar.routing.route_document import RouteDocument
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.v1.registry_pb2 import Instance, RouteUpdate
from tests.control_plane.parts import document
from tests.harness.waiting import until


def route(name, namespace="shop", capabilities=("look_up",), **fields):
    text = document(name, namespace, capabilities, **fields)
    digest = hashlib.md5(text.encode()).digest()
    return Instance(key=f"{namespace}/{name}", document=text, digest=digest, sidecar_id="peer", healthy=True)


def held(instance):
    return Instance(key=instance.key, digest=instance.digest, sidecar_id="peer", healthy=True)


def snapshot(*instances):
    return RouteUpdate(version=1, snapshot=True, instances=instances, policy={"document": "{}"}, store_id="a")


def follower(folder):
    table, hosting_nothing = RouteTable(), SimpleNamespace(yield_to=lambda *_: None)
    me = SidecarIdentity("me", "")
    return table, RouteSync(folder / "routes.json", me, table, hosting_nothing, Publisher(None))


def versions(table):
    return {key: instance.agent.version for key, instance in table.instances.items()}


async def test_a_restarted_sidecar_needs_no_document_that_it_saved(tmp_path):
    kept, gone = route("kept", version="1"), route("gone")
    _, sync = follower(tmp_path)
    sync.apply(snapshot(kept, gone))
    saving = asyncio.create_task(sync.keep_saving())
    await until((tmp_path / "routes.json").exists)
    saving.cancel()

    table, sync = follower(tmp_path)
    sync.restore()
    assert sync.held_digests() == [kept.digest, gone.digest]
    sync.apply(snapshot(held(kept), route("new", version="2")))
    assert versions(table) == {"shop/kept": "1", "shop/new": "2"}


def test_documents_announced_in_a_hello_outlast_changes_on_the_old_stream(tmp_path):
    (table, sync), one, other = follower(tmp_path), route("one", version="1"), route("other", version="1")
    sync.apply(snapshot(one, other))
    sync.held_digests()
    sync.apply(
        RouteUpdate(version=2, instances=[route("one", version="2")], removed_keys=[other.key], store_id="a")
    )
    sync.apply(snapshot(held(one), held(other)))
    assert versions(table) == {"shop/one": "1", "shop/other": "1"}


def test_schemas_that_stay_text_read_and_list_as_parsed_ones_do():
    capabilities = [
        {"name": "a", "description": "a", "input_schema": {"maximum": 2**53 + 1}, "output_schema": "named"},
        {"name": "b", "description": "b", "input_schema": {}, "output_schema": None},
        {"name": "c", "description": "c"},
    ]
    agent = json.loads(document("one")) | {"capabilities": capabilities, "schemas": {"named": {"title": "é"}}}
    text = json.dumps(agent, indent=1).encode()
    light, whole = RouteDocument(b"", text).for_routing, AGENT.from_json(text)

    def schemas(agent):
        return [(agent.schema(c.input_schema), agent.schema(c.output_schema)) for c in agent.capabilities]

    assert schemas(light) == schemas(whole)
    assert AGENT.from_json(to_json(light)) == whole


@pytest.mark.parametrize(
    "slip", ["xrder_17_42_total", "order_17_42_totl", "ORDER_17_42_TOTAL", "order_17_42_otal"]
)
def test_a_typo_finds_its_name_among_thousands(tmp_path, slip):
    table, sync = follower(tmp_path)
    offers = {a: [f"order_{a}_{n}_total" for n in range(100)] for a in range(30)}
    sync.apply(snapshot(*(route(f"agent_{a}", "shop", names) for a, names in offers.items())))
    with pytest.raises(NotFound, match="Did you mean `order_17_42_total`"):
        Lookup(table, "shop").find("shop", None, None, slip)


def test_another_tenants_names_do_not_crowd_out_a_near_name(tmp_path):
    table, sync = follower(tmp_path)
    crowd = [f"refun{letter}{n}{letter}nd" for n in range(300) for letter in "ae"]
    sync.apply(snapshot(route("ours", "shop", ["refunds"]), route("theirs", "bank", crowd)))
    with pytest.raises(NotFound, match=r"Did you mean `refunds`\?"):
        Lookup(table, "shop").find("shop", None, None, "refun")
