"""Asks the Kubernetes API server whose ServiceAccount token a joining sidecar holds."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct, field

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.policy import Policy
from agent_reach.control_plane.identity.tokens import TokenClaims
from agent_reach.errors import Forbidden, InvalidRequest, Overloaded, Unavailable
from agent_reach.http.client import Pool, ReplyLost
from agent_reach.http.message import JSON_HEADER, header_lines

_OWN_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT = 5
# Anyone who reaches --listen can ask for a review, and must not be able to flood the API server through it.
_MAX_REVIEWS = 32


class _User(Struct):
    username: str = ""


class _Status(Struct):
    authenticated: bool = False
    audiences: list[str] = []
    user: _User = field(default_factory=_User)
    error: str = ""


class _Review(Struct):
    status: _Status


def is_jwt(token: str) -> bool:
    return token.startswith("eyJ")  # `{"`, in base64


class TokenReviewer:
    def __init__(
        self, audience: str, api_server: Pool, own_token_file: Path, policy: Callable[[], Policy]
    ) -> None:
        self._policy = policy
        self._audience, self._api_server, self._own_token_file = audience, api_server, own_token_file
        self._slots = asyncio.Semaphore(_MAX_REVIEWS)

    @classmethod
    def in_cluster(cls, audience: str, policy: Callable[[], Policy]) -> TokenReviewer:
        try:
            address = Address(
                os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
            )
            tls = ssl.create_default_context(cafile=_OWN_ACCOUNT / "ca.crt")
        except (KeyError, ValueError, OSError):
            raise InvalidRequest(
                f"--kubernetes-audience works only in a pod that has its ServiceAccount in {_OWN_ACCOUNT}. "
                "Elsewhere, leave it out and use `reachctl token create`."
            ) from None
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the CAs of older clusters lack key identifiers
        return cls(audience, Pool(f"https://{address}", lambda: tls), _OWN_ACCOUNT / "token", policy)

    async def claims_of(self, token: str) -> TokenClaims:
        status = await self._review(token)
        # An authenticator that knows nothing of audiences accepts the token, and names none.
        if not status.authenticated or self._audience not in status.audiences:
            raise Forbidden(
                f"Kubernetes does not accept that token ({status.error or 'no reason given'}). "
                f"Use a projected ServiceAccount token with the audience `{self._audience}`."
            )
        match status.user.username.split(":"):
            case ["system", "serviceaccount", namespace, name]:
                if scope := self._policy().scope_of_service_account(namespace, name):
                    return TokenClaims("kubernetes", "join", scope)
                raise Forbidden(
                    f"The policy's `service_accounts` does not let `{name}` of `{namespace}` join. "
                    "Ask the mesh's operator for a rule that gives it a scope."
                )
        raise Forbidden("That token is not a ServiceAccount's. Use a projected ServiceAccount token.")

    async def _review(self, token: str) -> _Status:
        if self._slots.locked():
            raise Overloaded(f"{_MAX_REVIEWS} tokens are being checked already. Try again.")
        review = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token, "audiences": [self._audience]},
        }
        pool = self._api_server
        try:
            async with self._slots, asyncio.timeout(_TIMEOUT):
                own_token = self._own_token_file.read_bytes().strip()  # the kubelet replaces it as it ages
                head = pool.start_of(b"POST", b"/apis/authentication.k8s.io/v1/tokenreviews") + JSON_HEADER
                head += header_lines([(b"authorization", b"Bearer " + own_token)])
                connection = pool.take_idle() or await pool.connect(_TIMEOUT)
                reply = await connection.exchange(head, msgspec.json.encode(review))
            if reply.status in (200, 201):
                return msgspec.json.decode(reply.body, type=_Review).status
            problem = f"status {reply.status}"
        except (OSError, ReplyLost, msgspec.DecodeError) as error:
            problem = str(error) or "no answer"
        raise Unavailable(
            f"The control plane cannot have the token checked by Kubernetes ({problem}). "
            "Check that it reaches the API server, and that its ServiceAccount may create tokenreviews."
        )
