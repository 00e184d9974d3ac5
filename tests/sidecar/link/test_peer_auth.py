import asyncio
import time

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.certificates import key_pem, new_key
from agent_reach.errors import Unavailable
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.control.credentials import Credentials
from agent_reach.sidecar.link.listener import Listener
from agent_reach.sidecar.link.peer_auth import PeerAuth
from agent_reach.sidecar.link.peers import Peers
from agent_reach.v1.identity_pb2 import Certificate, Revoked
from tests.harness.waiting import until


class End:
    """A sidecar's links, with nothing behind them."""

    def __init__(self, folder, name, authority):
        (folder := folder / name).mkdir()
        self.identity, self.key, self.ahead = SidecarIdentity(name, ""), new_key(), 0
        (folder / "key.pem").write_bytes(key_pem(self.key))
        self.credentials = Credentials(folder, Token("", ""))
        self.peer_auth = PeerAuth(folder / "revoked.json", lambda: time.time() + self.ahead)
        self.credentials.peer_auth = self.peer_auth
        self.renew(authority)
        self.listener = Listener(None, self.peer_auth)
        self.peers = Peers(
            self.identity,
            self.peer_auth,
            lambda: self.credentials.client_tls,
            self.listener,
            Timers(),
            lambda *_: None,
        )

    def renew(self, authority):
        issued = authority.issue_to_sidecar(self.key.public_key(), self.identity, f"{self.identity.id}-token")
        self.credentials.accept(
            Certificate(
                certificate=issued.public_bytes(Encoding.PEM),
                roots=authority.roots.certificates_pem,
                spiffe_id=self.identity.spiffe_id,
                expires_at=int(issued.not_valid_after_utc.timestamp()),
            )
        )

    def link_to(self, other):
        return self.peers.connect(other.identity.id, f"127.0.0.1:{other.port}", 20)


@pytest.fixture
def authority(tmp_path):
    return Authority.open(tmp_path)


@pytest.fixture
async def ends(tmp_path, authority):
    both = End(tmp_path, "caller", authority), End(tmp_path, "callee", authority)
    for end in both:
        end.port = await end.listener.start(Address("127.0.0.1", 0), end.credentials.server_tls)
    yield both
    await asyncio.gather(*(end.listener.close(0) for end in both))


@pytest.mark.parametrize("honest", [0, 1])
@pytest.mark.parametrize("suffix", ["", "-token"])
async def test_either_end_cuts_and_refuses_links_with_a_revoked_peer(ends, honest, suffix):
    caller, callee = ends
    link = await caller.link_to(callee)
    ends[honest].peer_auth.update(Revoked(ids=[ends[1 - honest].identity.id + suffix]))
    await until(lambda: not link.usable)
    with pytest.raises(Unavailable):
        await caller.link_to(callee)


@pytest.mark.parametrize("judge", [0, 1])
async def test_either_end_cuts_a_link_when_its_certificates_expire(ends, authority, judge):
    link = await ends[0].link_to(ends[1])
    ends[judge].ahead = authority.lifetime.total_seconds() + 1
    ends[judge].peer_auth.check_links()
    await until(lambda: not link.usable)


async def test_a_dropped_root_opens_no_more_links(ends, authority):
    caller, callee = ends
    authority.roots = authority.roots.add()
    caller.renew(authority)
    authority.roots = authority.roots.switch()
    callee.renew(authority)
    link = await caller.link_to(callee)
    authority.roots = authority.roots.drop()
    callee.renew(authority)
    callee.ahead = 1
    callee.peer_auth.check_links()
    await until(lambda: not link.usable)
    with pytest.raises(Unavailable):
        await caller.link_to(callee)
