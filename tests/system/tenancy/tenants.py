"""Two tenants on one real mesh. `treasury` has something of every kind to hide from `support`."""

import contextlib
import json
import queue
import threading
from typing import NamedTuple

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.word_matching import matching_by_words


class Names(NamedTuple):
    namespace: str
    agent: str
    instance: str
    capability: str


PAYROLL = Names("treasury", "payroll", "ledger-7", "pay_salaries")
MISSPELT = Names("treasurx", "payrxll", "ledger-8", "pay_salarxes")
WORDS = "wire the monthly wages"
DESCRIPTION, FEEDBACK, RESULT, USER = f"{WORDS} of directors", "hush money", "4711 francs", "treasurer"
SECRETS = (*PAYROLL, "directors", FEEDBACK, RESULT, USER, "bookkeeper", "auditors", "iban")

POLICY = {
    "timeout": {"process": "10m", "chain_total": "10m"},
    "retry_policy": {"max_attempts": 1},
    "chain": {"max_calls": 10_000},
    "grants": [{"from": "auditors", "to": "treasury", "capabilities": [PAYROLL.capability]}],
    "overrides": [{"namespace": "treasury", "agent": PAYROLL.agent, "redact": ["iban"]}],
    "quotas": {"namespaces": {"treasury": {"instances": 1000}}},
}


def leaks(answer, asked=()):
    """The secrets in an answer, but for the names that the question gave."""
    text = answer.decode("latin-1") if isinstance(answer, bytes) else answer
    return [secret for secret in SECRETS if secret in text and secret not in asked]


def offering(name, description, **more):
    return [{"name": name, "description": description, **more}]


class ClientEnd(NamedTuple):
    """A program beside a sidecar, which may hold a context handle."""

    sidecar: object
    headers: dict

    def request(self, method, path, headers=None, **options):
        return self.sidecar.http.request(method, path, headers=self.headers | (headers or {}), **options)

    def send(self, headers=None, **request):
        return self.request("POST", "/v1/send", headers, json=request)


class Tenants:
    """Each has a sidecar of its own, and an agent in mid-call behind a sidecar that they share."""

    def __init__(self, folder, stack: contextlib.ExitStack):
        self.folder, self.mesh = folder, stack.enter_context(Mesh(folder))
        self.control = self.mesh.add_control(environment=matching_by_words(folder))
        self.treasury, self.support, self.shared = map(self.add_sidecar, ("treasury", "support", None))
        self.mesh.apply_policy(**POLICY)

        self.payroll = stack.enter_context(HttpAgent(lambda call: call.reply({"paid": RESULT})))
        self.payroll.health = ({"load": 0.25}, 200)
        self.treasury.register(
            name=PAYROLL.agent,
            agent_id=PAYROLL.instance,
            endpoint=self.payroll.endpoint,
            health_check={"path": "/health"},
            capabilities=[*offering(PAYROLL.capability, DESCRIPTION), *offering("hire", "take on staff")],
        )
        self.helpdesk = stack.enter_context(HttpAgent())
        self.support.register(
            name="helpdesk",
            endpoint=self.helpdesk.endpoint,
            capabilities=offering("help", "reset a password"),
        )
        for name in (PAYROLL.agent, "helpdesk"):
            self.shared.wait_for_agent(name)

        self._handles, self._over = queue.Queue(), threading.Event()
        self._holder = stack.enter_context(HttpAgent(self._hold))
        stack.callback(self._over.set)
        self.owner, self.stranger = ClientEnd(self.treasury, {}), ClientEnd(self.support, {})
        self.bookkeeper = self._in_mid_call("treasury", "bookkeeper", USER)
        self.greeter = self._in_mid_call("support", "greeter", "visitor")

        taught = self.owner.request("POST", "/v1/feedback", json={"query": FEEDBACK, "capability": "hire"})
        self.feedback_id = taught.json()["feedback"][0]["id"]
        self.owner.send(agent=PAYROLL.agent, capability="hire").raise_for_status()

    def add_sidecar(self, namespace):
        return self.mesh.add_sidecar("--grpc-port", "0", namespace=namespace)

    @contextlib.contextmanager
    def granting(self, *grants):
        self.mesh.apply_policy(**POLICY | {"grants": [*POLICY["grants"], *grants]})
        try:
            yield
        finally:
            self.mesh.apply_policy(**POLICY)

    @contextlib.contextmanager
    def payroll_untouched(self):
        calls = len(self.payroll.requests)
        yield
        assert len(self.payroll.requests) == calls

    def ended_handle(self):
        self.shared.send(agent="bookkeeper", payload={"hold": False}).raise_for_status()
        return self._handles.get(timeout=20)

    def _hold(self, call):
        self._handles.put(call.headers["Reach-Context"])
        if json.loads(call.body)["hold"]:
            self._over.wait()
        call.reply({})

    def _in_mid_call(self, namespace, name, user):
        self.shared.register(name=name, agent_id=name, namespace=namespace, endpoint=self._holder.endpoint)
        task = {"agent": name, "payload": {"hold": True}, "context": {"user": user}}
        self.shared.http.post("/v1/tasks", json=task).raise_for_status()
        return ClientEnd(self.shared, {"Reach-Context": self._handles.get(timeout=20)})
