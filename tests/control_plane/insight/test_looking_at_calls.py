"""Two replicas on etcd, each with one tenant's sidecar. A shop's agent calls the bank's, by a grant."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.rpc.token import Token
from agent_reach.reachctl.clients.control import ControlClient
from tests.harness.etcd import Etcd
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import BIN, Mesh, clean_environment
from tests.harness.waiting import wait_for
from tests.harness.word_matching import matching_by_words
from tests.reachctl.conftest import own_account, reachctl  # noqa: F401

MARKUP = "[red]echo"
SECRET = "jazz-for-the-ceo"


class Town:
    def __init__(self, mesh, stack):
        self.mesh, words = mesh, matching_by_words(mesh.folder)
        self.replicas = [mesh.add_control(environment=words), mesh.add_control()]
        self.shop = mesh.add_sidecar(namespace="shop", controls=self.replicas[:1])
        self.bank = mesh.add_sidecar(namespace="bank", controls=self.replicas[1:])
        mesh.apply_policy(grants=[{"from": "shop", "to": "bank"}], retry_policy={"backoff_base_ms": 1})
        self._turned_away = set()
        for sidecar, name, description, behaviour in [
            (self.shop, "checkout", "Check out a basket of goods", self._check_out),
            (self.bank, "teller", "Take a payment", self._take_payment),
            (self.bank, "vault", "Count gold", self._count),
            (self.shop, MARKUP, "Repeat", lambda call: call.reply({}, call.json().get("status", 200))),
        ]:
            endpoint = stack.enter_context(HttpAgent(behaviour)).endpoint
            sidecar.register(
                name=name, endpoint=endpoint, capabilities=[{"name": "run", "description": description}]
            )
        self.shop.wait_for_agent("teller")
        self.tokens = {scope: mesh.folder / f"sidecar{n}.token" for n, scope in enumerate(("shop", "bank"))}
        for n in (0, 1):
            wait_for(lambda n=n: not self.client(n).traffic(60).notes)

    def _check_out(self, call):
        self.shop.send({"reach-context": call.headers["reach-context"]}, agent="teller", payload={})
        call.reply({})

    def _take_payment(self, call):
        if (key := call.headers["idempotency-key"]) not in self._turned_away:
            self._turned_away.add(key)
            return call.reply({}, 503, headers={"retry-after": "0"})
        self.bank.send({"reach-context": call.headers["reach-context"]}, agent="vault", payload={})
        return call.reply({"usage": {"input_tokens": 120, "output_tokens": 30}})

    def _count(self, call):
        time.sleep(0.2)
        call.reply({})

    def flags(self, replica=0, scope=None):
        token = self.tokens[scope] if scope else self.replicas[0].token_file
        return "--control", self.replicas[replica].address, "--token-file", token

    def client(self, replica=0):
        address = Address.parse(self.replicas[replica].address)
        return ControlClient([address], Token.read(self.replicas[0].token_file))

    def echo(self, **payload):
        return self.shop.send(agent=MARKUP, payload=payload).json()["trace_id"]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    with Etcd(folder / "etcd") as etcd, contextlib.ExitStack() as stack:
        urls = ",".join(f"http://{address}" for address in etcd.addresses)
        yield Town(stack.enter_context(Mesh(folder, urls)), stack)


@pytest.fixture(scope="module")
def purchase(town):
    words = "check out a basket of goods"
    reply = town.shop.send(query=words, payload={"query": words, "note": SECRET})
    assert reply.is_success, reply.text
    return reply.json()


@pytest.fixture
def ask(reachctl, town):  # noqa: F811
    """Asks again if a busy machine made a sidecar late."""

    def run(*arguments, **whom):
        def in_full():
            result = reachctl(*town.flags(**whom), *arguments)
            return "answer" not in result.err and result

        return wait_for(in_full)

    return run


def shape(hops):
    return [((hop["outbound"] or hop["inbound"])["agent"], shape(hop["children"])) for hop in hops]


@pytest.mark.parametrize("replica", [0, 1])
def test_either_replica_shows_the_whole_chain(ask, purchase, replica):
    result = ask("trace", purchase["trace_id"], "-o", "json", replica=replica)

    assert shape(result.json()["hops"]) == [("checkout", [("teller", [("vault", [])])])]
    [teller] = result.json()["hops"][0]["children"]
    assert (teller["inbound"]["code"], len(teller["outbound"]["failed_attempts"])) == ("ok", 1)
    assert SECRET not in result.out


def test_the_tree_shows_routing_attempts_tokens_and_the_slow_hop(ask, purchase):
    tree = ask("trace", purchase["trace_id"]).out

    for expected in ("3 calls", "shop/checkout run: chosen", "attempt 2", "tokens 120 in, 30 out"):
        assert expected in tree
    assert tree.count("◀ slowest") == 1


def test_a_chain_is_found_by_any_of_its_ids(ask, purchase):
    whole = ask("trace", purchase["trace_id"]).out
    traceparent = f"00-{purchase['trace_id'].upper()}-{'1' * 16}-01"
    for id_ in (traceparent, purchase["message_id"], purchase["context_lifecycle_id"]):
        assert ask("trace", id_).out == whole


def test_a_call_is_found_as_soon_as_it_has_returned(ask, town):
    assert f"shop/{MARKUP} run" in ask("trace", town.echo(), replica=1).out


def test_a_tenant_sees_only_its_part_of_a_chain(ask, purchase):
    shop = ask("trace", purchase["trace_id"], "-o", "json", scope="shop").json()
    bank = ask("trace", purchase["trace_id"], "-o", "json", scope="bank")

    assert shape(shop["hops"]) == [("checkout", [("teller", [])])]
    assert shape(bank.json()["hops"]) == [("teller", [("vault", [])])]
    for shown in (bank.out, ask("top", "-o", "json", scope="bank").out):
        assert "teller" in shown
        assert "shop" not in shown
        assert "checkout" not in shown
    assert ask("tail", "--no-follow", "--caller", "checkout", scope="bank").out == ""


def test_top_counts_each_call_once(ask, purchase):
    traffic = ask("top", "-n", "bank", "-o", "json", replica=1).json()

    teller, vault = traffic["agents"]
    assert (teller["codes"], teller["retries"], teller["input_tokens"]) == ({"ok": 1}, 1, 120)
    assert (vault["codes"], sum(vault["latencies"])) == ({"ok": 1}, 1)
    assert [(e["caller"], e["agent"], e["calls"]) for e in traffic["edges"]] == [
        ("teller", "vault", 1),
        ("checkout", "teller", 1),
    ]
    rows = {line.split()[0]: line.split()[1:3] for line in ask("top").out.splitlines()}
    assert (rows["AGENT"], rows["bank/teller"]) == (["CALLS", "FAILED"], ["1", "0"])


def test_top_stays_on_a_terminal_until_it_is_interrupted(town, purchase):
    ours, theirs = pty.openpty()
    command, seen = [BIN / "reachctl", *town.flags(), "top"], bytearray()

    def has_drawn():
        if select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return b"Ctrl-C" in seen

    with running(command, stdout=theirs) as top:
        wait_for(has_drawn)
        assert (b"bank/teller" in seen, top.poll()) == (True, None)
    os.close(ours)
    os.close(theirs)


@contextlib.contextmanager
def running(command, **streams):
    with subprocess.Popen(command, env=clean_environment(TERM="xterm"), **streams) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def test_tail_misses_and_repeats_no_call(town, tmp_path):
    file, first = tmp_path / "calls", town.echo(status=418)
    command = [BIN / "reachctl", *town.flags(1), "tail", "--agent", MARKUP, "--last", "1", "-o", "json"]

    def printed():
        return [json.loads(line)["trace_id"] for line in file.read_text().split("\n")[:-1]]

    with file.open("w") as out, running(command, stdout=out), ThreadPoolExecutor(4) as pool:
        wait_for(printed)
        sent = list(pool.map(lambda n: town.echo(status=200 if n % 5 else 404), range(60)))
        town.shop.send(agent="nobody", payload={})
        wait_for(lambda: len(printed()) > len(sent))
        last = town.echo()
        wait_for(lambda: last in printed())

    assert sorted(printed()) == sorted([first, *sent, last])


def test_tail_filters(ask, town):
    town.shop.send(agent="nobody", payload={})
    teapot, good = town.echo(status=418), town.echo()

    refused, failed = ask("tail", "--no-follow", "--failed", "--last", "2").out.splitlines()
    assert "(no target)  not_found (404)" in refused
    assert f"shop/{MARKUP} run  agent_error (418)" in failed
    assert teapot in failed
    assert ask("tail", "--no-follow", "--search", good[4:20].upper()).out.split()[1] == good
    assert ask("tail", "--no-follow", "--slower-than", "1h").out == ""


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["trace", "f" * 32], 3, "reachctl tail"),
        (["trace", " "], 2, "trace_id"),
        (["trace", "x" * 5000], 2, "Shorten"),
        (["top", "--window", "2h"], 2, "1h"),
        (["tail", "--slower-than", "soon"], 2, "500ms"),
        (["tail", "--no-follow", "--code", "no_rout"], 2, "no_route"),
    ],
)
def test_a_slip_is_explained(ask, arguments, status, advice):
    result = ask(*arguments)
    assert (result.status, advice in result.err) == (status, True)


@pytest.mark.parametrize("silent", ["sidecar", "replica"])
def test_silence_is_noted_and_the_rest_is_shown(town, purchase, silent):
    server, client = town.bank if silent == "sidecar" else town.replicas[1], town.client()
    wanted = CallFilter(trace_id=purchase["trace_id"])
    server.freeze()
    try:
        calls, reply = client.calls(wanted)
    finally:
        server.thaw()

    assert {call.agent for call in calls} == {"checkout", "teller"}
    assert "no answer from 1 sidecar" in reply.notes[-1]
    assert ("replicas did not answer" in reply.notes[0]) == (silent == "replica")
    wait_for(lambda: len(client.calls(wanted)[0]) == 3)
