"""Load from wrk: each connection sends its next call as soon as the last is answered."""

import subprocess
import tempfile
from pathlib import Path

import msgspec

from benchmarks.load import BenchmarkFailed, Post
from tests.harness.programs import program


class Summary(msgspec.Struct):
    calls: int
    failed: int
    seconds: float
    median_us: float


def run_wrk(post: Post, *, connections: int, seconds: int) -> Summary:
    script = Path(__file__).with_suffix(".lua")
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", f"-s{script}"]
    with tempfile.NamedTemporaryFile() as body:
        Path(body.name).write_bytes(post.body)
        command = [program("wrk"), *options, post.url, "--", body.name]
        wrk = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    if wrk.returncode:
        raise BenchmarkFailed(f"wrk says: {wrk.stderr.strip()}")
    summary = msgspec.json.decode(wrk.stdout.splitlines()[-1], type=Summary)
    if summary.failed or not summary.calls:
        raise BenchmarkFailed(f"{post.url} answered {summary.calls} calls, and {summary.failed} got no 200.")
    return summary
