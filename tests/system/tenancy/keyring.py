"""Credentials that the real control plane issued: good ones for each tenant, and bad ones of the owner's."""

import functools
import itertools

from grpc import StatusCode

from agent_reach.sidecar.control.keygen import signing_request
from agent_reach.v1.access_pb2 import RevokeRequest
from agent_reach.v1.admin_pb2 import CreateTokenRequest, ListSidecarsRequest
from agent_reach.v1.identity_pb2 import Certificate as Issued
from agent_reach.v1.identity_pb2 import JoinRequest
from tests.harness.waiting import wait_for
from tests.system.tenancy.credentials import Certificate, Credential, call_rpc


class Keyring:
    def __init__(self, control, folder):
        self._control = control
        self._files = (folder / f"credential{number}" for number in itertools.count())
        self.good = {tenant: self._pair(self.token(tenant).token) for tenant in ("treasury", "support")}

    def token(self, namespace, **options):
        return self._control.admin("CreateToken", CreateTokenRequest(namespace=namespace, **options))

    def joined(self, token):
        file, key_file = next(self._files), next(self._files)
        request = JoinRequest(signing_request=signing_request(key_file))
        file.write_bytes(Issued.FromString(self._call(token, "Identity.Join", request)).certificate)
        return Certificate(file, key_file)

    def revoke(self, kind, id_):
        admin = self._control.token_file.read_text().strip()
        self._call(admin, f"Access.Revoke{kind}", RevokeRequest(id=id_))

    @functools.cached_property
    def bad(self):
        """Each would be the owner's own, but for its fault."""
        expiring, revoked = self.token("treasury", lifetime=1).token, self.token("treasury")
        revoked_token, revoked_certificate = self._pair(revoked.token)
        self.revoke("Token", revoked.id)
        expired = Credential("listen", expiring)
        wait_for(
            lambda: (
                b"expired" in call_rpc(self._control, expired, "Admin.ListSidecars", ListSidecarsRequest())[1]
            )
        )
        return {
            "no token": Credential("listen"),
            "expired token": expired,
            "revoked token": revoked_token,
            "no certificate": Credential("mesh_listen"),
            "a token in place of a certificate": self.good["treasury"][0]._replace(port="mesh_listen"),
            "expired certificate": self.reissued(days_left=-1),
            "forged certificate": self.reissued(days_left=1, by_the_root=False),
            "revoked certificate": revoked_certificate,
        }

    def reissued(self, **options):
        real = self.good["treasury"][1]
        return real._replace(
            certificate=real.certificate.reissued(self._control, next(self._files), **options)
        )

    def _pair(self, token):
        return Credential("listen", token), Credential("mesh_listen", certificate=self.joined(token))

    def _call(self, token, name, request):
        status, answer = call_rpc(self._control, Credential("listen", token), name, request)
        assert status == StatusCode.OK, answer
        return answer
