"""Starts processes, and reads what they use."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.load import BenchmarkFailed
from tests.harness.waiting import wait_for


@contextmanager
def listening(
    command: list[str | Path], port: int, *, timeout: float = 20, quiet: bool = False
) -> Iterator[int]:
    """Runs a server for the length of the block, which starts once `port` answers. Gives its process id."""

    def answers() -> bool:
        if process.poll() is not None:
            raise BenchmarkFailed(f"{command[0]} exited with status {process.returncode}.")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    # In its own process group, so that Ctrl-C reaches only the benchmark.
    with subprocess.Popen(command, process_group=0, stdout=subprocess.DEVNULL if quiet else None) as process:
        try:
            wait_for(answers, timeout, what=command[0])
            yield process.pid
        finally:
            process.kill()


def cpu_seconds(pid: int) -> float:
    """User and system time, of all its threads."""
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def resident_megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def let_settle(pid: int) -> None:
    """Waits, for at most a minute, until the process is idle: a control plane begins by loading its model."""
    deadline = time.monotonic() + 60
    while psutil.Process(pid).cpu_percent(interval=0.5) > 5 and time.monotonic() < deadline:
        pass
