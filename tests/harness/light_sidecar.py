"""A sidecar's side of the control plane and nothing else, so that hundreds fit in one process.

It runs the sidecar's own code for joining, the three streams, heartbeats, backoff and registering, with
its own key, certificate, connection and peer port. It notes the routes that it is sent, and parses none.
"""

import asyncio
import time

from agent_reach.model.agent import AGENT
from agent_reach.sidecar.control import keygen
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.credentials import Credentials
from agent_reach.sidecar.control.publisher import Listing, Publisher
from agent_reach.sidecar.telemetry.reporter import keep_answering
from agent_reach.v1.insight_pb2 import Answer
from agent_reach.v1.registry_pb2 import Hello


class _Credentials(Credentials):
    async def signing_request(self):
        """In this process: starting one for each key would take minutes."""
        return keygen.signing_request(self._key_file)


class LightSidecar:
    def __init__(self, folder, replicas, token):
        folder.mkdir(parents=True)
        self.control = ControlConnection(replicas, _Credentials(folder, token))
        self._publisher, self._policy = Publisher(self.control), None
        self.learnt_at = {}  # each route's key, and when it first came, on the monotonic clock
        self.suspects, self._digests = set(), {}

    def host(self, document):
        agent = AGENT.from_builtins(document)
        self._publisher.set_desired(agent.key, Listing(agent, healthy=True))

    async def run(self):
        await self.control.join()
        credentials, loop = self.control.credentials, asyncio.get_running_loop()
        self._id = credentials.identity.id
        peers = await loop.create_server(asyncio.Protocol, "127.0.0.1", 0, ssl=credentials.server_tls)
        self._port = peers.sockets[0].getsockname()[1]
        async with peers, asyncio.TaskGroup() as tasks:
            tasks.create_task(self.control.follow(self._hello, self._apply))
            tasks.create_task(keep_answering(self.control, lambda question: Answer(id=question.id)))
            tasks.create_task(self._publisher.run())

    def _hello(self):
        return Hello(peer_port=self._port, policy=self._policy, held_digests=self._digests.values())

    def _apply(self, update):
        known, now = self.learnt_at, time.monotonic()
        if update.snapshot:
            self.learnt_at, self.suspects, self._digests = {}, set(), {}
            self._publisher.observe_nothing()
        if update.HasField("policy"):
            self._policy = type(update.policy).FromString(update.policy.SerializeToString())
        for key in update.removed_keys:
            del self.learnt_at[key]
            self.suspects.discard(key)
            self._digests.pop(key, None)
        for pushed in update.instances:
            key = pushed.key
            self.learnt_at[key] = known.get(key, now)
            (self.suspects.add if pushed.suspect else self.suspects.discard)(key)
            if pushed.sidecar_id != self._id:
                self._digests[key] = pushed.digest
            elif pushed.document:
                self._publisher.observe(
                    key, Listing(AGENT.from_json(pushed.document.encode()), pushed.healthy)
                )
