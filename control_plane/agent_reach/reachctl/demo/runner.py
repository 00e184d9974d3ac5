"""Starts the demo's processes in a temporary folder, runs its steps, and stops them."""

import contextlib
import os
import tempfile
from pathlib import Path

from agent_reach.client import ReachClient
from agent_reach.errors import ReachError
from agent_reach.reachctl.demo import agents
from agent_reach.reachctl.demo.reporter import Reporter
from agent_reach.reachctl.demo.steps import (
    call_by_name,
    call_in_plain_words,
    call_with_arguments_in_words,
    wait_for_model,
)
from agent_reach.reachctl.launch.children import Children
from agent_reach.reachctl.launch.servers import start_mesh, wait_until_ready
from agent_reach.reachctl.launch.up import stay_up
from agent_reach.reachctl.output import print_table

_THINGS_TO_TRY = [
    ("reachctl agents", "see who is here"),
    ('reachctl route "整理会议纪要"', "see who would get it, and why"),
    ('reachctl call -q "where is my parcel A-1002?"', "route it and call"),
    ('reachctl call -q "cancel order A-1001"', "be asked before it runs"),
]


def run_demo(*, keep: bool) -> bool:
    """Returns whether every check passed. Ctrl-C before the end raises KeyboardInterrupt."""
    # Settings meant for a real mesh, such as REACH_ETCD, must not reach this one.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
    environment["TQDM_POSITION"] = "-1"  # makes the model's download report its progress to a file too
    reporter = Reporter()
    with (
        tempfile.TemporaryDirectory(prefix="reach-demo-") as folder,
        Children(environment, logs=Path(folder)) as children,
    ):
        reporter.section("A control plane, two sidecars and six agents, each a process of its own")
        with reporter.waiting("Starting"):
            mesh = start_mesh(children, Path(folder), [0, 0])
            wait_until_ready(children, mesh)
            urls = dict(zip("AB", mesh.urls, strict=True))
            rows = []
            for name, side, job in agents.AGENTS:
                child = children.start(f"{agents.__name__}.{name}", name, REACH_URL=urls[side])
                rows.append((name, side, child.process.pid, job))
            client = ReachClient(gateway_url=urls["A"])
            children.wait_for(lambda: len(client.agents()) == len(agents.AGENTS), "the agents to register")
        print_table(["AGENT", "SIDECAR", "PID", "JOB"], rows, indent=2)
        reporter.say("Every request goes to sidecar A, which reaches B over mutual TLS.")

        call_by_name(reporter, client)
        try:
            wait_for_model(reporter, client, Path(folder, "reach-control.log"))
        except ReachError as error:
            reporter.check(False, f"Requests in plain words were not tried. {error.detail}")
        else:
            call_in_plain_words(reporter, client)
            call_with_arguments_in_words(reporter, client)
        reporter.conclude()

        if keep:
            with contextlib.suppress(KeyboardInterrupt):
                stay_up(children, mesh, Path(folder), _THINGS_TO_TRY)
        else:
            print("Next: `reachctl demo --keep` to explore it, or `reachctl up` for your own mesh.")
    return not reporter.failures
