"""Asks every sidecar of the mesh, through the replica that holds its stream."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Sequence

import grpc

from agent_reach._servers.daemon.address import Address, is_loopback
from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS
from agent_reach.control_plane.identity.own_certificate import OwnCertificate
from agent_reach.control_plane.identity.replica_status import ReplicaStatus
from agent_reach.control_plane.insight.report_streams import ANSWER_SECONDS, ReportStreams
from agent_reach.control_plane.store.interface import StoreUnavailable
from agent_reach.control_plane.store.layout import ReplicaRecord
from agent_reach.v1.insight_pb2 import Answer, Answers, Question
from agent_reach.v1.insight_pb2_grpc import ReplicasStub

_RELAY_SECONDS = ANSWER_SECONDS + 0.5
_STORE_SECONDS = 0.5


class Relay:
    def __init__(
        self, streams: ReportStreams, replica_status: ReplicaStatus, certificate: OwnCertificate
    ) -> None:
        self._streams, self._replica_status, self._certificate = streams, replica_status, certificate
        self._others: list[ReplicaRecord] = []

    async def ask(self, question: Question) -> tuple[dict[str, Answer], int]:
        """Every sidecar's answer by its SPIFFE id, and how many replicas were silent."""
        own, relayed = await asyncio.gather(self._streams.ask(question), self._ask_others(question))
        heard = {name: answer for one in relayed if one for name, answer in one.by_sidecar.items()}
        return heard | own, sum(one is None for one in relayed)

    async def _ask_others(self, question: Question) -> list[Answers | None]:
        # With the store down, the replicas that were there last time are asked.
        with contextlib.suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(_STORE_SECONDS):
                self._others = await self._replica_status.others()
        addresses = {other.mesh_address for other in self._others}
        return await asyncio.gather(*(self._relay(address, question) for address in addresses))

    async def _relay(self, address: str, question: Question) -> Answers | None:
        if not address:
            return None
        # A connection for each question: none stays open while idle, or outlives a certificate.
        credentials = self._certificate.channel_credentials()
        async with grpc.aio.secure_channel(address, credentials, CHANNEL_OPTIONS) as channel:
            try:
                answers: Answers = await ReplicasStub(channel).Relay(question, timeout=_RELAY_SECONDS)
            except grpc.aio.AioRpcError:
                return None
        return answers


def dialable(listening: Address, etcd: Sequence[Address]) -> Address:
    """Where other replicas reach this one. For a wildcard, that is where etcd sees it come from. Blocks."""
    if not listening.is_wildcard:
        return listening
    for member in etcd:
        with contextlib.suppress(OSError):
            family, kind, _, _, target = socket.getaddrinfo(*member, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(target)  # chooses a route, and sends nothing
                if not is_loopback(host := probe.getsockname()[0]):
                    return Address(host, listening.port)
    return Address(socket.gethostname(), listening.port)
