"""Agents as programs of their own."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.mesh import clean_environment
from tests.harness.waiting import wait_for

AGENT = """
import asyncio, multiprocessing, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from agent_reach import AgentNode

node = AgentNode("program", drain_seconds=20)

@node.capability(description="Waits for a line")
def wait():
    print("waiting", flush=True)
    return sys.stdin.readline()

@node.capability(description="Uses pools")
async def pools():
    with ThreadPoolExecutor() as pool:
        return await asyncio.to_thread(int, "1") + pool.submit(int, "2").result()

def ready():
    print("ready", flush=True)

def ready_once_main_ends():
    threading._register_atexit(ready)
"""
ENDS = "node.start(); ready_once_main_ends()"
SLEEPS = "node.start(); ready(); time.sleep(60)"
OWN_HANDLER = """
told = threading.Event()
def own(*_):
    print("own handler", flush=True)
    told.set()
signal.signal(signal.SIGTERM, own)
node.start()
assert signal.getsignal(signal.SIGTERM) is own
ready()
told.wait()
"""
OWN_LOOP = """
async def main():
    told = asyncio.Event()
    node.start()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
    ready()
    await told.wait()
asyncio.run(main())
"""


@pytest.fixture
def run(sidecar):
    started = []

    def run(source):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # A shell's background job ignores SIGINT, and its children would too.
        source = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{source}"
        environment = clean_environment(REACH_URL=sidecar.url, HTTP_PROXY="http://127.0.0.1:1")
        started.append(subprocess.Popen([sys.executable, "-c", source], env=environment, text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize(
    ("main", "signal_number", "status"),
    [
        (ENDS, signal.SIGTERM, 0),
        (ENDS, signal.SIGINT, 0),
        (SLEEPS, signal.SIGTERM, 0),
        (SLEEPS, signal.SIGINT, -signal.SIGINT),
        (OWN_HANDLER, signal.SIGTERM, 0),
        (OWN_LOOP, signal.SIGTERM, 0),
        (
            "threading.Thread(target=time.sleep, args=[60]).start(); " + SLEEPS,
            signal.SIGTERM,
            -signal.SIGTERM,
        ),
    ],
    ids=["ended, term", "ended, int", "busy, term", "busy, int", "own handler", "own loop", "other threads"],
)
def test_a_signal_deregisters_drains_and_exits(run, client, main, signal_number, status):
    process = run(AGENT + main)
    assert process.stdout.readline() == "ready\n"
    assert client.call("program", "pools").result == 3
    with ThreadPoolExecutor() as threads:
        running = threads.submit(client.call, "program", "wait")
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal_number)
        try:
            wait_for(lambda: all(agent.status != "healthy" for agent in client.agents(name="program")))
        finally:
            output, errors = process.communicate("go on\n", 20)
        assert running.result().result == "go on\n"
    assert (process.returncode, client.agents(name="program")) == (status, [])
    assert output == ("own handler\n" if main is OWN_HANDLER else "")
    assert errors.endswith("KeyboardInterrupt\n") if status == -signal.SIGINT else errors == ""


def test_a_crash_of_the_main_thread_ends_the_agent(run, client):
    assert run(AGENT + "node.start(); 1 / 0").wait(20) == 1
    assert client.agents(name="program") == []


def test_ending_a_forked_child_leaves_the_parent_serving(run, client):
    child = (
        "p = multiprocessing.get_context('fork').Process(target=lambda: signal.raise_signal(signal.SIGTERM))"
    )
    process = run(
        f"{AGENT}node.start(); {child}; p.start(); p.join(); print(p.exitcode); ready_once_main_ends()"
    )
    assert [process.stdout.readline() for _ in range(2)] == ["-15\n", "ready\n"]
    assert client.call("program", "pools").result == 3
    process.terminate()
    assert process.wait(20) == 0


def test_a_fixed_endpoint_is_served_and_stop_lets_the_program_end(run):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = run(f"""
from agent_reach import AgentCapability, AgentNode, ReachRequest
from agent_reach.client import AsyncReachClient, ReachClient

node = AgentNode(name="invoice_agent", namespace="finance/eu", endpoint="http://127.0.0.1:{port}/invoke",
                 weight=10, metadata={{}})

@node.capability(name="invoice_total", description="Look up an invoice's total")
def invoice_total(invoice: str) -> dict:
    return {{invoice: 120}}

node.start()
client = ReachClient()
payload = {{"invoice": "INV-7"}}
reply = client.call(agent="invoice_agent", capability="invoice_total", payload=payload, timeout=15)
print(reply.result)
print(client.send(ReachRequest(target_capability="invoice_total", payload=payload)).result)
node.stop()
""")
    assert process.communicate(timeout=20) == ("{'INV-7': 120}\n" * 2, "")


def test_a_second_ctrl_c_gives_up_on_the_drain(run, client):
    process = run(AGENT + ENDS)
    assert process.stdout.readline() == "ready\n"
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(client.call, "program", "wait", timeout=30)
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        wait_for(lambda: all(agent.status != "healthy" for agent in client.agents(name="program")))
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
        assert stuck.exception(20).outcome == "unknown"
