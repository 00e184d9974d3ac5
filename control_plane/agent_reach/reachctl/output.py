"""Prints tables, documents and errors. Whatever an agent wrote stays text."""

import contextlib
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agent_reach.daemon.logs import printable
from agent_reach.errors import ReachError
from agent_reach.model.codec import to_builtins, to_json
from agent_reach.reachctl.options import Format, Options

T = TypeVar("T")

WAITING_FOR_MODEL = "Still waiting. The first query waits for the embedding model to download and load."

_GAP = 2
_SLOW_SECONDS = 4
_NARROWEST_WRAP = 20
_LEFT_RAW_BY_JSON = re.compile("[\x7f-\x9f]")


def plain(value: object, style: str = "") -> Text:
    """One line of text that is neither markup nor a terminal's command."""
    return Text(printable(re.sub(r"\s*[\n\t]\s*", " ", str(value).strip())), style)


def show(options: Options, document: Any, for_people: Callable[[], None]) -> None:
    """Prints `document` in the format that was asked for; a table is left to `for_people`."""
    if options.output == Format.json:
        print(as_json(document))
    elif options.output == Format.yaml:
        print(as_yaml(document), end="")
    else:
        for_people()


def as_json(document: Any, indent: int = 2) -> str:
    text = msgspec.json.format(to_json(document), indent=indent).decode()
    return _LEFT_RAW_BY_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_yaml(document: Any) -> str:
    from agent_reach.model.yaml_file import to_yaml

    return to_yaml(to_builtins(document))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0, wrap: bool = True
) -> None:
    """Lines columns up by their width on screen.

    Names are never cut, so they can be copied. Only the last column wraps, and only on a terminal, so
    in a pipe a row is one line. rich's own tables cut names, and take seconds for thousands of rows.
    """
    console = Console()
    cells = [[plain(heading, "bold") for heading in headings]] if headings else []
    cells += [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in rows]
    widths = [max(cell_len(cell.plain) for cell in column) + _GAP for column in zip(*cells, strict=True)][:-1]
    margin = indent + sum(widths)
    room = console.width - margin
    lines = []
    for *leading, last in cells:
        line = Text(" " * indent)
        for cell, width in zip(leading, widths, strict=True):
            line.append_text(cell).append(" " * (width - cell_len(cell.plain)))
        wraps = wrap and console.is_terminal and _NARROWEST_WRAP <= room < cell_len(last.plain)
        for part in last.wrap(console, room) if wraps else [last]:
            line.append_text(part).rstrip()
            lines.append(line)
            line = Text(" " * margin)
    for line in lines:
        console.print(line, soft_wrap=True)


def remark(text: str) -> None:
    """Tells the person something, without getting into a pipe."""
    print(printable(text), file=sys.stderr)


def print_error(error: ReachError, *, about: str = "reachctl") -> None:
    trace = f" ({error.code}, trace {error.trace_id})" if error.trace_id else ""
    remark(f"{about}: {error.detail}{trace}")
    if (reply := error.extra.get("reply")) is not None:
        remark(f"The agent's reply ({error.status}): {to_json(reply).decode()}")
    if error.outcome == "unknown":
        remark("The work may have run. Check before you send it again.")


def with_progress(items: Iterable[T], doing: str, total: int) -> Iterable[T]:
    """Draws a bar on standard error. A log gets only the finished one."""
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, doing, total, console=console, transient=console.is_terminal) if total else items


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


@contextlib.contextmanager
def explain_if_slow(why: str) -> Iterator[None]:
    timer = threading.Timer(_SLOW_SECONDS, remark, [why])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
