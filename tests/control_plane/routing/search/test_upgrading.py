"""A store that release 0.1.0 wrote, under the models that were the default then."""

import asyncio
import hashlib
import zlib

import numpy as np

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.sqlite import SqliteStore
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh

OLD_MODEL = (
    "granite-embedding-97m-multilingual-r2@d0638e6*0.85"
    "+paraphrase-multilingual-MiniLM-L12-v2@e8f8c21*0.15+q8-v2"
)
OFFERED = {"track": "Track a parcel", "refund": "Refund an invoice"}
TAUGHT = "do the usual Friday thing"
FEEDBACK = (
    b'{"format":1,"scope":"","order":1,"given_at":1.5,"labels":[{"id":"i","query":"%b",'
    b'"namespace":"default","agent":"orders","capability":"refund"}]}' % TAUGHT.encode()
)


async def write_old_records(path):
    store = await SqliteStore.open(path)
    await store.put(layout.FEEDBACK + "a", b"\1" + zlib.compress(FEEDBACK))
    # They are as long as today's, so only their key keeps them from being used.
    vector = b"\1" + np.full(768, 768**-0.5, "<f4").tobytes()
    for text in (TAUGHT, *OFFERED.values()):
        await store.put(f"{layout.VECTORS}{OLD_MODEL}/{hashlib.sha256(text.encode()).hexdigest()}", vector)
    await store.close()


def test_its_feedback_holds_and_its_texts_are_embedded_again(encoder, tmp_path):
    with Mesh(tmp_path) as mesh, HttpAgent() as agent:
        control = mesh.add_control()
        control.stop()
        asyncio.run(write_old_records(control.data / "control.sqlite"))
        control.start()
        sidecar = mesh.add_sidecar()
        offered = [{"name": name, "description": text} for name, text in OFFERED.items()]
        sidecar.register(name="orders", endpoint=agent.endpoint, capabilities=offered)

        def chosen(query):
            return sidecar.http.post("/v1/route", json={"query": query}).json()["selected"]["capability"]

        queries = [TAUGHT, "can you do our usual thing for Friday", "where is my package"]
        assert [*map(chosen, queries)] == ["refund", "refund", "track"]
