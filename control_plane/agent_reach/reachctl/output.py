"""Prints tables, documents and errors. Text from agents is never treated as markup."""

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

from agent_reach._servers.daemon.logs import printable
from agent_reach.errors import ReachError
from agent_reach.model.codec import to_builtins, to_json
from agent_reach.reachctl.options import Format, Options

T = TypeVar("T")

WAITING_FOR_MODEL = "Still waiting. The first query waits for the embedding model to download and load."

_GAP = 2
_SLOW_SECONDS = 4
_MIN_WRAP = 20
_LEFT_RAW_BY_JSON = re.compile("[\x7f-\x9f]")


def plain(value: object, style: str = "") -> Text:
    """One line of text, with markup ignored and terminal control codes escaped."""
    return Text(_one_line(value), style)


def _one_line(value: object) -> str:
    pieces = str(value).replace("\t", "\n").split("\n")
    return printable(" ".join(filter(None, map(str.strip, pieces))))


def show(options: Options, document: Any, print_text: Callable[[], None]) -> None:
    """Prints `document` in the format that was asked for; a table is left to `print_text`."""
    if options.output == Format.json:
        print(as_json(document))
    elif options.output == Format.yaml:
        print(as_yaml(document), end="")
    else:
        print_text()


def as_json(document: Any, indent: int = 2) -> str:
    text = msgspec.json.format(to_json(document), indent=indent).decode()
    return _LEFT_RAW_BY_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_yaml(document: Any) -> str:
    from agent_reach._servers.model.yaml_file import to_yaml

    return to_yaml(to_builtins(document))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0, wrap: bool = True
) -> None:
    """Lines columns up by their width on screen.

    Names are never cut, so they can be copied. Only the last column wraps, and only on a terminal, so
    in a pipe a row is one line. rich's own tables cut names, and take seconds for thousands of rows.
    """
    console = Console()
    cells: list[list[Text | str]] = [[plain(heading, "bold") for heading in headings]] if headings else []
    cells += [[cell if isinstance(cell, Text) else _one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) + _GAP for column in zip(*cells, strict=True)][:-1]
    margin = indent + sum(widths)
    room = console.width - margin
    wraps = wrap and console.is_terminal and room >= _MIN_WRAP
    lines = []
    for *leading, last in cells:
        start = " " * indent
        for cell, width in zip(leading, widths, strict=True):
            start += _drawn(console, cell) + " " * (width - _width(cell))
        for part in Text.assemble(last).wrap(console, room) if wraps and _width(last) > room else [last]:
            lines.append((start + _drawn(console, part)).rstrip())
            start = " " * margin
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()


def _width(cell: Text | str) -> int:
    return cell_len(str(cell))


def _drawn(console: Console, cell: Text | str) -> str:
    """The cell with its style's terminal codes. rich is slow, so it sees only the cells that need it."""
    if isinstance(cell, str) or not (console.is_terminal and (cell.style or cell.spans)):
        return str(cell)
    with console.capture() as capture:
        console.print(cell, end="", soft_wrap=True)
    return capture.get()


def print_note(text: str) -> None:
    """Prints to standard error, so that the text stays out of a pipe."""
    print(printable(text), file=sys.stderr)


def print_error(error: ReachError, *, about: str = "reachctl") -> None:
    trace = f" ({error.code}, trace {error.trace_id})" if error.trace_id else ""
    print_note(f"{about}: {error.detail}{trace}")
    if (reply := error.extra.get("reply")) is not None:
        print_note(f"The agent's reply ({error.status}): {to_json(reply).decode()}")
    if schema := error.extra.get("input_schema"):
        print_note(f"Its input schema: {to_json(schema).decode()}")
    for note in error.extra.get("notes", ()):
        print_note(note)
    if error.outcome == "unknown":
        print_note("The work may have run. Check before you send it again.")


def with_progress(items: Iterable[T], doing: str, total: int) -> Iterable[T]:
    """Draws a bar on standard error. A log gets only the finished one."""
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, doing, total, console=console, transient=console.is_terminal) if total else items


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


@contextlib.contextmanager
def explain_if_slow(why: str) -> Iterator[None]:
    timer = threading.Timer(_SLOW_SECONDS, print_note, [why])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
