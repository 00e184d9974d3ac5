"""A reader's shell. It has a loopback of its own and no other network, so the ports that the pages name are
free, and all that it starts ends with it. Needs Linux."""

import re
import subprocess

import pytest

from tests.harness.lifecycle import OneProcess, RunsInBlock
from tests.harness.waiting import wait_for

_ISOLATE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
# Commands that go on running, and what each prints once it can be used.
_SERVERS = {
    r"\A(\w+=\S+ )*reachctl up\b": "The mesh is up",
    r"\Areach-control ": "Listening on",
    r"\Areach-sidecar ": "is ready at",
    r"(?m)[^&]&$": "can be called|Listening on|Server is ready|ready to serve",
}


class Terminal(OneProcess, RunsInBlock):
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.process, self.outputs = None, {}

    def start(self):
        if subprocess.run([*_ISOLATE, "true"], env=self.environment).returncode:
            pytest.skip("Cannot make a network namespace. Run as root.")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8", "bufsize": 1}
        self.process = subprocess.Popen([*_ISOLATE, "bash"], cwd=self.folder, env=self.environment, **pipes)
        self.run("set -o pipefail; ip link set lo up")
        return self

    def run(self, command, exits=0):
        """Returns what it printed, once it exits as expected or, if it is a server, says it is ready."""
        output = self.folder / f".output{len(self.outputs)}"
        output.touch()
        self.outputs[output] = command
        if ready := next((said for kind, said in _SERVERS.items() if re.search(kind, command)), None):
            self._type(f"{{ {command}\nwait; echo It ended.; }} </dev/null >>{output} 2>&1 &")
            wait_for(lambda: _is_ready(ready, output.read_text(errors="replace")), 90, command)
        else:
            status = self._type(f"{{ {command}\n}} </dev/null >>{output} 2>&1")
            assert status == exits, f"This exited with {status}: {command}"
        return output.read_text(errors="replace")

    def _type(self, line):
        print(f"{line}\necho $?", file=self.process.stdin)
        return int(self.process.stdout.readline())

    def __exit__(self, *_):
        self.kill()
        self.process.communicate()
        for output, command in self.outputs.items():
            print(f"$ {command}\n{output.read_text(errors='replace')[-3000:]}")


def _is_ready(ready, printed):
    assert "It ended." not in printed, printed
    return re.search(ready, printed)
