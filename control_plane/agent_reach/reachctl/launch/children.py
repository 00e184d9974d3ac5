"""Child processes that live no longer than this one."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn, Self, TypeVar

from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.reachctl.launch import parent_watchdog

T = TypeVar("T")


class Child(NamedTuple):
    name: str
    process: subprocess.Popen[bytes]
    log: Path | None


class Children:
    """Starts programs from this Python environment, and stops them, the latest first, on exit.

    Inside the block, SIGTERM and a closed terminal act as Ctrl-C. With `logs`, each child writes to a
    file in that folder; otherwise to this process's standard error.
    """

    def __init__(self, environment: Mapping[str, str], logs: Path | None = None) -> None:
        self._environment, self._logs = environment, logs
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for child in reversed(self._children):
                child.process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.process.wait(parent_watchdog.GRACE_SECONDS)
        finally:  # a second Ctrl-C comes straight here
            for child in self._children:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.process.pid, signal.SIGKILL)
                child.process.communicate()

    def start(self, module: str, name: str, *flags: object, log_as: str = "", **variables: str) -> Child:
        log = self._logs / f"{log_as or name}.log" if self._logs else None
        with log.open("ab") if log else contextlib.nullcontext(sys.stderr) as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", parent_watchdog.__name__, module, name, *map(str, flags)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**self._environment, **variables},
                start_new_session=True,  # Ctrl-C comes here alone, so that they stop in order
            )
        self._children.append(Child(name, process, log))
        return self._children[-1]

    def wait_for(
        self,
        condition: Callable[[], T | None],
        what: str,
        *,
        timeout: float = 120,
        advice: str = "Is the machine overloaded?",
    ) -> T:
        """Polls until `condition` gives something true. Raises as soon as a child ends."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            self._check()
            if time.monotonic() > deadline:
                raise ReachError(f"Gave up waiting for {what} after {timeout:.0f} s. {advice}")
            time.sleep(0.02)
        return value

    def watch(self) -> NoReturn:
        """Runs until a child ends, or until Ctrl-C."""
        while True:
            self._check()
            time.sleep(0.2)

    def _check(self) -> None:
        for child in self._children:
            if (status := child.process.poll()) is None:
                continue
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            last_line = child.log.read_text(errors="replace").strip().splitlines()[-1:] if child.log else []
            why = f"Its last words: {last_line[0]}" if last_line else "See its messages above."
            raise (InvalidRequest if status == 2 else ReachError)(
                f"{child.name} {how}, so the mesh was stopped. {why}"
            )
