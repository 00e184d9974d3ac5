import base64
import json
import ssl
from types import SimpleNamespace

import httpx
import pytest
import trustme

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.problems import problem

SECRET = "s3cr3t-$value"
BASIC = base64.b64encode(f"ann:{SECRET}".encode()).decode()


class TlsAgent(HttpAgent):
    def __init__(self, authority):
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        authority.issue_cert("127.0.0.1").configure_cert(self.tls)
        authority.configure_trust(self.tls)
        super().__init__(lambda call: call.reply({"certificate": bool(call.connection.getpeercert())}))
        self.root = f"https://127.0.0.1:{self.server_port}"

    def finish_request(self, request, address):
        with self.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("credentials"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("sidecar").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    with Mesh(folder) as mesh, TlsAgent(authority) as service:
        untrusting = {"endpoint": f"{service.root}/v1", "headers": {"X-Key": "${KEY}"}}
        bound = {"endpoint": f"{service.root}/v1", "ca_file": str(folder / "ca.pem")}
        credentials = {
            "untrusting": untrusting,
            "key": untrusting | bound,
            "basic": bound | {"username": "ann", "password": "${KEY}"},
            "certificate": bound | {"cert_file": str(folder / "client.pem")},
        }
        (folder / "config.json").write_text(json.dumps({"credentials": credentials}))
        flags = "--config", folder / "config.json", "--log-level", "debug"
        sidecar = mesh.add_sidecar(*flags, environment={"KEY": SECRET})
        replies = []
        hooks = {"response": [lambda reply: replies.append(reply.read() + str(reply.headers.raw).encode())]}
        sidecar.http.event_hooks = hooks

        def register(name, credential, http=None, **more):
            capabilities = [{"name": "work", "description": "Do it", "http": http}]
            document = {"name": name, "endpoint": bound["endpoint"], "credential": credential}
            return sidecar.http.put("/v1/agents", json=document | {"capabilities": capabilities} | more)

        with httpx.Client(proxy=sidecar.url, event_hooks=hooks) as proxy:
            yield SimpleNamespace(
                folder=folder,
                sidecar=sidecar,
                service=service,
                register=register,
                proxy=proxy,
                replies=replies,
            )


@pytest.fixture(autouse=True)
def the_secret_shows_nowhere(world):
    yield
    world.sidecar.agents()
    files = [file.read_bytes() for file in world.folder.rglob("*") if file.is_file()]  # logs and the store
    assert not [text for text in world.replies + files if SECRET.encode() in text or BASIC.encode() in text]


def test_it_is_sent_with_plain_and_templated_calls(world):
    world.register("plain", "key")
    world.register("templated", "basic", {"path": "/orders/{id}"})
    for name in ("plain", "templated"):
        assert world.sidecar.send(agent=name, payload={"id": 7}).status_code == 200
    plain, templated = world.service.requests[-2:]
    assert (plain.path, plain.headers["X-Key"]) == ("/v1", SECRET)
    assert (templated.path, templated.headers["Authorization"]) == ("/v1/orders/7", f"Basic {BASIC}")
    problem(world.sidecar.send(agent="templated", payload={"id": ".."}), 422, "invalid_payload")


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/v1/a?b=/../", True),
        ("/v1", True),
        ("/", False),
        ("/v10", False),
        ("/v1/%2e%2e/x", False),
        ("/v1/..;/x", False),
    ],
)
def test_through_the_proxy_it_goes_only_below_its_endpoint(world, path, sent):
    world.register("plain", "key")
    assert world.proxy.put(f"http://plain.reach{path}", headers={"X-Key": "mine"}).status_code == 200
    assert world.service.requests[-1].headers.get_all("X-Key") == [SECRET if sent else "mine"]


def test_it_is_not_echoed_and_follows_no_redirect(world, monkeypatch):
    world.register("plain", "key")
    problem(world.proxy.request("TRACE", "http://plain.reach/v1"), 403, "forbidden")
    with HttpAgent() as other:
        monkeypatch.setattr(
            world.service, "behaviour", lambda c: c.reply({}, 307, headers={"location": other.endpoint})
        )
        assert world.sidecar.send(agent="plain").json()["code"] == "agent_error"
        assert not other.requests


def test_a_registration_cannot_send_it_elsewhere_or_replace_it(world):
    root = world.service.root
    with HttpAgent() as other:
        for endpoint in (
            other.endpoint,
            root,
            f"{root}/v1x",
            f"{root}/v1/../x",
            root.replace("https", "http") + "/v1",
        ):
            problem(world.register("moved", "key", endpoint=endpoint), 403, "forbidden")
    problem(world.register("moved", "unknown"), 403, "forbidden")
    for credential, header in [("key", "X-KEY"), ("key", "x_key"), ("basic", "Authorization")]:
        problem(world.register("moved", credential, {"headers": {header: "{a}"}}), 400, "invalid_request")


def test_a_server_that_is_not_trusted_gets_nothing(world):
    world.register("untrusted", "untrusting")
    before = len(world.service.requests)
    assert (
        "certificate" in problem(world.sidecar.send(agent="untrusted"), 503, "unavailable")["detail"].lower()
    )
    assert len(world.service.requests) == before


def test_a_client_certificate_is_bound_to_the_endpoint_too(world):
    world.register("mutual", "certificate")
    assert world.sidecar.send(agent="mutual").json()["result"] == {"certificate": True}
    problem(world.proxy.put("http://mutual.reach/admin"), 403, "forbidden")
    assert world.proxy.put("http://mutual.reach/v1/a").json() == {"certificate": True}
    problem(world.register("checked", "certificate", health_check={"path": "/admin"}), 403, "forbidden")


def test_a_certificate_keeps_to_its_paths_in_any_protocol(world):
    endpoint = f"mcp+{world.service.root}/v1"
    refused = world.register("tools", "certificate", endpoint=endpoint, health_check={"path": "/admin"})
    problem(refused, 403, "forbidden")
    assert "client certificate" in refused.text
