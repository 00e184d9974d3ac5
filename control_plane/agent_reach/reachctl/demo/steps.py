"""The demo's calls, and what it checks of each."""

import json
import re
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread

from agent_reach import ReachRequest
from agent_reach.client import ReachClient
from agent_reach.errors import ConfirmationRequired, InvalidPayload, NoRoute, ReachError
from agent_reach.reachctl.demo.reporter import Reporter
from agent_reach.reachctl.demo.requests import NOTHING_FITS, SUMMARIES
from agent_reach.reachctl.output import plain
from agent_reach.reachctl.views.decision import print_candidates

_DOWNLOAD_SECONDS = 3600
_PROGRESS = re.compile(r"([\w.-]+): +(\d+%)\|[^|]*\| *(\S+)")


def call_by_name(reporter: Reporter, client: ReachClient) -> None:
    reporter.section("Calls by name, which need no model")
    for question, expected in (
        ("Where is my order A-1001?", "has shipped"),
        ("订单 A-1002 到哪了？", "正在打包"),
    ):
        with reporter.step(f"customer_service: {question}"):
            reply = client.call(agent="customer_service", capability="answer_customer", query=question)
            reporter.detail(reply.result["answer"])
            reporter.check(
                expected in reply.result["answer"] and reply.result["trace_id"] == reply.trace_id,
                f"customer_service (A) asked {reply.result['asked']} (B) within one trace",
            )

    marathon = {"value": 26.2, "from": "mi", "to": "km"}
    with reporter.step(f"unit_converter: {json.dumps(marathon)}"):
        reply = client.call(agent="unit_converter", capability="convert_length", payload=marathon)
        reporter.detail(json.dumps(reply.result))
        reporter.check(reply.result["value"] == 42.165, "an agent with no SDK is called like any other")

    bad_payload = marathon | {"value": "far"}
    with reporter.step(f"unit_converter: {json.dumps(bad_payload)}"):
        try:
            client.call(agent="unit_converter", capability="convert_length", payload=bad_payload)
        except InvalidPayload as refusal:
            reporter.detail(f"{refusal.code}: {refusal.detail}")
            reporter.check(refusal.outcome == "not_started", "a bad payload never reaches the agent")
        else:
            reporter.check(False, "a bad payload was let through")


def wait_for_model(reporter: Reporter, client: ReachClient, control_log: Path) -> None:
    """Returns once a query can be routed. Raises the mesh's own error if the model cannot be had."""
    reporter.section("Requests in plain words: three summarisers that look alike")
    routed: Future[object] = Future()

    def route() -> None:
        try:
            routed.set_result(client.route("hello", timeout=_DOWNLOAD_SECONDS))
        except ReachError as error:
            routed.set_exception(error)

    Thread(target=route, daemon=True).start()  # a pool's thread would hold up Ctrl-C
    if not wait([routed], 3).done:
        reporter.say("Waiting for the embedding model. It is downloaded once, which can take minutes.")
        with reporter.waiting("Loading") as status:
            while not wait([routed], 0.3).done:
                progress = _PROGRESS.findall(control_log.read_text(errors="replace")[-2000:])
                downloading = progress and progress[-1][1] != "100%"
                status.update(
                    plain("Downloading {} {} ({})".format(*progress[-1]) if downloading else "Loading")
                )
    routed.result()


def call_with_arguments_in_words(reporter: Reporter, client: ReachClient) -> None:
    reporter.section("Arguments taken from the words, and a change that waits for a yes")
    with reporter.step(question := "What is the total of order A-1001?"):
        reply = client.call(query=question)
        reporter.detail(f"{reply.capability}({json.dumps(reply.payload)}) gave {json.dumps(reply.result)}")
        reporter.check(reply.payload == {"order_id": "A-1001"}, "the schema's pattern found the order's id")

    with reporter.step(request := "帮我取消订单 A-1002"):
        try:
            client.call(query=request)
        except ConfirmationRequired as held:
            reporter.detail(f"{held.code}: {json.dumps(held.proposal)}")
            order = client.call("order_agent", "get_order", {"order_id": "A-1002"}).result
            reporter.check(order["status"] == "packing", "nothing is changed on the mesh's reading alone")
            order = client.call(**held.proposal).result
            reporter.check(
                order["status"] == "cancelled", "sending the proposal confirms it: now it is cancelled"
            )
        else:
            reporter.check(False, "the cancellation was not held")


def call_in_plain_words(reporter: Reporter, client: ReachClient) -> None:
    for query, text, agent, phrase in SUMMARIES:
        with reporter.step(query):
            request = ReachRequest(query=query, payload={"text": text})
            print_candidates(client.route(request), limit=3, indent=5)
            reply = client.send(request)
            result = json.dumps(reply.result, ensure_ascii=False)
            reporter.check(reply.agent == agent and phrase in result, f"{reply.agent}: {result}")

    reporter.section("A request that nothing fits")
    with reporter.step(NOTHING_FITS):
        request = ReachRequest(query=NOTHING_FITS)
        print_candidates(client.route(request), limit=2, indent=5)
        try:
            reply = client.send(request)
        except NoRoute as refusal:
            reporter.check(True, f"refused with {refusal.code}: the mesh does not guess")
        else:
            reporter.check(False, f"it should have been refused, but went to {reply.agent}")
