import http.client
import socket

import httpx
import pytest

from tests.harness.problems import problem


@pytest.fixture
def client(pair):
    with httpx.Client(proxy=pair.near.url, verify=False) as through_the_sidecar:
        yield through_the_sidecar


def describes(call):
    headers = [("set-cookie", "a=1"), ("Set-Cookie", "b=2"), ("x-reply", "yes")]
    call.reply({"method": call.command, "path": call.path, "body": call.body.decode()}, 201, headers=headers)


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_an_unchanged_client_reaches_an_agent_by_name(pair, client, method):
    agent = pair.host("Orders", describes, capability={"input_schema": {"required": ["id"]}})
    sent = {"Authorization": "Bearer t", "Reach-Caller": "boss", "Connection": "x-hop", "X-Hop": "1"}
    response = client.request(method, "http://orders.reach/any/%2Fpath?q=中", content=b"raw", headers=sent)
    assert response.json() == {"method": method, "path": "/any/%2Fpath?q=%E4%B8%AD", "body": "raw"}
    assert (response.status_code, response.headers["x-reply"]) == (201, "yes")
    assert response.headers.get_list("set-cookie") == ["a=1", "b=2"]
    seen = agent.requests[0].headers
    assert (seen["Authorization"], seen.get_all("Reach-Caller"), seen["X-Hop"]) == (
        "Bearer t",
        ["default"],
        None,
    )


def test_a_path_that_names_a_capability_is_checked_as_one(pair, client):
    agent = pair.host("订单", capability={"input_schema": {"required": ["id"]}})
    for path in ("work", "invoke"):
        problem(client.post(f"http://订单.reach/{path}", json={}), 422, "invalid_payload")
    assert client.post("http://订单.reach/work", json={"id": 1}).json() == {"id": 1}
    assert agent.requests[0].headers["Reach-Capability"] == "work"
    assert client.get("http://订单.reach/health").json() == {}
    problem(client.get("http://nobody.reach/"), 404, "not_found")


def test_a_key_covers_the_path_and_a_page_is_refused(pair, client):
    agent = pair.host("a", describes)
    key = {"Idempotency-Key": "proxied"}
    assert [client.put("http://a.reach/1", headers=key).headers["x-reply"] for _ in range(2)] == ["yes"] * 2
    problem(client.put("http://a.reach/2", headers=key), 422, "key_reused")
    problem(client.put("http://a.reach/1", headers={"Origin": "http://page.example"}), 403, "forbidden")
    assert len(agent.requests) == 1


def test_a_grant_of_one_capability_opens_no_other_path(pair, client):
    def calls_on(call):
        handle = {"Reach-Context": call.headers["Reach-Context"]}
        call.reply(
            [client.post(f"http://ledger.reach/{p}", headers=handle).status_code for p in ("work", "admin")]
        )

    pair.policy(grants=[{"from": "support", "to": "finance", "capabilities": ["work"]}])
    ledger = pair.host("ledger", namespace="finance")
    pair.host("support", calls_on, namespace="support", at=pair.near)
    assert pair.near.send(agent="support").json()["result"] == [200, 404]
    assert [seen.path for seen in ledger.requests] == ["/invoke"]


def test_other_hosts_pass_through_whatever_their_size(pair, client):
    large = bytes(20 << 20)
    first, second = pair.serve(lambda call: call.reply(large)), pair.serve(describes)
    assert client.post(first.endpoint).content == large
    assert client.put(second.endpoint + "?a=1", content=b"x").json() == {
        "method": "PUT",
        "path": "/invoke?a=1",
        "body": "x",
    }
    assert "Reach-Context" not in second.requests[0].headers


def test_connect_makes_a_tunnel(pair):
    sidecar = pair.near.url.removeprefix("http://")
    connection = http.client.HTTPConnection(sidecar, timeout=10)
    connection.set_tunnel("127.0.0.1", pair.serve().server_port)
    for body in (b"1", b"22"):
        connection.request("POST", "/", body)
        assert connection.getresponse().read() == body
    connection.close()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        connection = http.client.HTTPConnection(sidecar, timeout=10)
        connection.set_tunnel(*closed.getsockname())
        with pytest.raises(OSError, match="502"):
            connection.connect()
