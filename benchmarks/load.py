"""What both load generators take and raise."""

from dataclasses import dataclass


class BenchmarkFailed(Exception):
    """No figure from this run can be trusted."""


@dataclass(frozen=True)
class Post:
    """A JSON request to a port on loopback."""

    port: int
    target: str
    body: bytes

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}{self.target}"
