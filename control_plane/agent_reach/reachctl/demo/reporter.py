"""Prints the demo's progress, and counts its checks."""

import contextlib
from collections.abc import Iterator

from rich.console import Console
from rich.status import Status

from agent_reach.errors import ReachError
from agent_reach.reachctl.output import plain, print_table


class Reporter:
    def __init__(self) -> None:
        self._console = Console()
        self._sections = self._checks = self.failures = 0

    def section(self, title: str) -> None:
        self._sections += 1
        self._console.print()
        self._console.print(plain(f"{self._sections}. {title}", "bold"))

    def say(self, text: str) -> None:
        self._console.print()
        print_table([], [[text]], indent=2)

    @contextlib.contextmanager
    def step(self, request: str) -> Iterator[None]:
        """An unexpected error fails this step, and the demo goes on."""
        self._console.print()
        print_table([], [[">", plain(request, "cyan")]], indent=2)
        try:
            yield
        except ReachError as error:
            self.check(False, f"{error.code}: {error.detail}")

    def detail(self, text: str) -> None:
        print_table([], [[text]], indent=5)

    def check(self, passed: bool, description: str) -> None:
        self._checks += 1
        self.failures += not passed
        print_table(
            [], [[plain("✓", "green") if passed else plain("✗ FAILED:", "bold red"), description]], indent=2
        )

    def waiting(self, what: str) -> Status:
        return self._console.status(plain(what))

    def conclude(self) -> None:
        self._console.print()
        if self.failures:
            self._console.print(plain(f"{self.failures} of {self._checks} checks failed.", "bold red"))
        else:
            self._console.print(plain(f"All {self._checks} checks held.", "bold green"))
