import socket
import ssl
import subprocess

import pytest

from agent_reach._servers.daemon.address import Address
from agent_reach.v1 import admin_pb2
from tests.harness.etcd import free_ports
from tests.harness.mesh import BIN, Sidecar, clean_environment
from tests.harness.problems import problem
from tests.harness.waiting import wait_for


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b'{"agent": "a"', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b"[]", 400, "Expected `object`"),
        (b"{}", 400, "`query`"),
        (b'{"query": "  "}', 400, "not empty"),
        (b'{"agnet": "a"}', 400, "Did you mean `agent`?"),
        (b'{"agent": "a", "timeout": -1}', 400, "`timeout`"),
        (b'{"agent": "a", "priority": 11}', 400, "`priority`"),
        (b'{"agent": "a", "payload": "\xff"}', 400, "UTF-8"),
        (b'{"agent": "\xff"}', 400, "UTF-8"),
        (b'{"agent": "a", "payload": ' + b"[" * 100_000, 413, "128"),
        (b'{"agent": "a", "payload": "' + b"x" * (17 << 20) + b'"}', 413, "16 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why_and_disturbs_nothing(pair, body, status, named):
    agent = pair.host("a")
    response = pair.near.http.post("/v1/send", content=body)
    assert named in problem(response, status, "too_large" if status == 413 else "invalid_request")["detail"]
    assert pair.near.send(agent="a").status_code == 200
    assert len(agent.requests) == 1


@pytest.mark.parametrize("capability", [{}, {"input_schema": {"type": "array"}}])
def test_nesting_up_to_the_limit_is_delivered(pair, capability):
    pair.host("a", capability=capability)
    for depth, status in ((128, 200), (129, 413)):
        nested = b"[" * depth + b'"[[[\\"["' + b"]" * depth
        assert (
            pair.near.http.post("/v1/send", content=b'{"agent":"a","payload":%b}' % nested).status_code
            == status
        )


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"name": "a/b"}, 400, "`name`"),
        ({"name": "a\r\nx: y"}, 400, "`name`"),
        ({"namespace": "a//b"}, 400, "`namespace`"),
        ({"wieght": 3}, 400, "Did you mean `weight`?"),
        ({"endpoint": "localhost:80"}, 400, "`endpoint`"),
        ({"endpoint": "ftp://127.0.0.1/x"}, 400, "scheme"),
        ({"endpoint": "http://me:secret@127.0.0.1/"}, 400, "password"),
        ({"endpoint": "http://agents.invalid/"}, 403, "--allow-endpoint"),
        ({"capabilities": [{"name": "x"}]}, 400, "`description`"),
        ({"capabilities": [{"name": "x", "description": "y"}] * 2}, 400, "named `x`"),
        ({"capabilities": [{"name": "x", "description": "y", "input_schema": "gone"}]}, 400, "`gone`"),
        ({"capabilities": [{"name": "x", "description": "y", "grpc_method": "a.B/C"}]}, 400, "`grpc_method`"),
        ({"schemas": {"s": {"type": "strng"}}}, 400, "`schemas.s.type`"),
        ({"schemas": {"s": {"$ref": "file:///no/such/schema.json"}}}, 400, "never fetched"),
        ({"capabilities": [{"name": str(n), "description": "y"} for n in range(10_001)]}, 413, "10,000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_document_names_its_fault(pair, change, status, named):
    response = pair.near.http.put(
        "/v1/agents", json={"name": "a", "endpoint": pair.serve().endpoint} | change
    )
    assert response.status_code == status
    assert named in response.json()["detail"]
    assert "secret" not in response.text
    assert pair.near.agents() == []


def test_a_schema_that_refers_to_itself_does_not_bring_the_sidecar_down(pair):
    pair.host("a", capability={"input_schema": {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#"}}}})
    assert pair.near.send(agent="a").status_code in (200, 422)


@pytest.mark.parametrize(
    "headers", [{"Host": "evil.example"}, {"Origin": "http://evil.example"}, {"Origin": "null"}]
)
def test_a_web_page_cannot_drive_the_api(pair, headers):
    problem(pair.near.http.get("/v1/agents", headers=headers), 403, "forbidden")


def test_wrong_paths_methods_and_filters_are_explained(pair):
    assert problem(pair.near.http.post("/v1/sned"), 404, "not_found")["near"] == ["/v1/send"]
    problem(pair.near.http.get("/v1/send"), 405, "invalid_request")
    assert "nmae" in problem(pair.near.http.get("/v1/agents?nmae=a"), 400, "invalid_request")["detail"]


def test_the_peer_port_serves_nobody_without_a_certificate(pair):
    listed = pair.mesh.controls[0].admin("ListSidecars", admin_pb2.ListSidecarsRequest())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection(Address.parse(listed.sidecars[0].address), 10) as plain,
        context.wrap_socket(plain, suppress_ragged_eofs=False) as secure,
        pytest.raises((ssl.SSLError, ConnectionError)),
    ):
        secure.recv(1)


def test_a_sidecar_that_cannot_start_says_why(pair, tmp_path):
    control = pair.mesh.controls[0]
    (tmp_path / "bad.yaml").write_text("name: a\n  endpoint: x")
    (tmp_path / "bad.token").write_text("hello")
    (tmp_path / "forged.token").write_text(control.token_file.read_text().strip()[:-6] + "AAAAAA")
    usual = {
        "--control": control.address,
        "--token-file": control.token_file,
        "--data": tmp_path,
        "--port": "0",
    }
    for change, named in [
        ({"--port": pair.near.url.rpartition(":")[2]}, "already in use"),
        ({"--data": pair.near.data}, "Another process"),
        ({"--agent": tmp_path / "bad.yaml"}, "line 2"),
        ({"--token-file": tmp_path / "bad.token"}, "not an Agent-Reach token"),
        ({"--token-file": tmp_path / "forged.token"}, "token"),
        ({"--control": "nowhere"}, "HOST:PORT"),
    ]:
        flags = [part for flag in (usual | change).items() for part in flag]
        run = subprocess.run(
            [BIN / "reach-sidecar", *flags], capture_output=True, text=True, env=clean_environment()
        )
        assert run.returncode != 0
        assert named in run.stderr
        assert "Traceback" not in run.stderr


def test_a_missing_control_plane_is_named_and_waited_for(pair, tmp_path):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    sidecar = Sidecar(
        tmp_path / "lost", ["--control", address, "--token-file", pair.mesh.controls[0].token_file]
    )
    sidecar.start()
    try:
        wait_for(lambda: f"No control plane answers at {address}" in sidecar.log())
        assert address in problem(sidecar.http.get("/readyz"), 503, "unavailable")["detail"]
        assert sidecar.http.get("/healthz").status_code == 200
    finally:
        assert sidecar.stop() == 0


def test_a_payload_of_very_many_values_is_checked_and_redacted_like_any_other(pair):
    pair.policy(redact=["rows.secret"])
    schema = {"properties": {"rows": {"items": {"required": ["n"]}}}}
    pair.host("a", capability={"input_schema": schema, "output_schema": schema})
    rows = [{"n": n, "secret": 0} for n in range(60_000)]
    result = pair.near.send({"Idempotency-Key": "many"}, agent="a", payload={"rows": rows}).json()["result"]
    assert result == {"rows": [{"n": n} for n in range(60_000)]}
    refused = pair.near.send(agent="a", payload={"rows": [*rows, {}]})
    assert problem(refused, 422, "invalid_payload")["field"] == "rows.60000.n"


def test_a_result_that_outgrows_the_limit_as_json_is_refused_and_breaks_no_link(pair):
    text = b"\1" * (3 << 20)
    pair.host("a", lambda call: call.reply(text), capability={"output_schema": {"type": "string"}})
    assert "16 MiB" in problem(pair.near.send(agent="a"), 502, "invalid_response", "finished")["detail"]


def test_an_event_that_outgrows_the_limit_is_refused_and_breaks_no_link(pair):
    def streams(call):
        call.start_stream()
        call.wfile.write(b"data\n" * 2_800_000 + b"\n")

    pair.policy(redact=["secret"])
    pair.host("a", streams)
    assert "16 MiB" in problem(pair.near.send(agent="a"), 502, "invalid_response", "unknown")["detail"]
