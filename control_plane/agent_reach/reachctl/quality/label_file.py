"""Reads labelled queries, for `eval` and `feedback`, from JSON Lines or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agent_reach._servers.model.input_file import read_input
from agent_reach.errors import InvalidRequest, TooLarge
from agent_reach.model.call import Feedback
from agent_reach.model.limits import MAX_BODY
from agent_reach.model.text import BOM, to_text

_FIELDS = ("query", "capability", "agent", "namespace")
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20  # a title may come before the header
# Concatenated files have a byte-order mark at each join.
_BETWEEN_VALUES = re.compile(rf"(?:[\s,\[\]{BOM}]+|(?:#|//|```).*)*+")
_SURROGATE = re.compile("[\ud800-\udfff]")

_Records = Iterator[tuple[int, list[tuple[str, Any]]]]


class Label(NamedTuple):
    line: int
    wanted: Feedback


class _BadLine(Exception):
    """Takes the line's number, and what is wrong with it."""


def read_labels(path: Path, encoding: str = "utf-8") -> list[Label]:
    """Every label in a file, or on standard input for `-`. Other columns and keys are ignored."""
    text = _read_text(path, encoding)
    is_json = text.startswith("{", _next_value(text, 0))
    try:
        labels = [_label(*record) for record in (_json_records if is_json else _csv_records)(text)]
    except _BadLine as bad:
        raise InvalidRequest("{}, line {}: {}".format(path, *bad.args)) from None
    if not labels:
        raise InvalidRequest(f"{path} holds no queries. Each needs a `query` and a `capability`.")
    return labels


def _read_text(path: Path, encoding: str) -> str:
    if len(content := read_input(path)) > MAX_BODY:
        raise TooLarge(f"{path} is over the limit of {MAX_BODY >> 20} MiB. Split it, or take a sample.")
    try:
        return io.StringIO(to_text(content, encoding), newline=None).read()  # every line ending becomes \n
    except LookupError:
        raise InvalidRequest(f"`{encoding}` is not an encoding. Try gb18030, cp1252 or utf-16.") from None
    except UnicodeError:
        raise InvalidRequest(
            f"{path} is not text in {encoding}. Save it as CSV UTF-8, "
            "or name its encoding, such as --encoding gb18030, cp1252 or utf-16."
        ) from None


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position


def _json_records(text: str) -> _Records:
    """Objects one after another: one a line, spread over lines, or in an array."""
    decoder = json.JSONDecoder(object_pairs_hook=tuple)
    line, counted_to, end = 1, 0, 0
    while (start := _next_value(text, end)) < len(text):
        line, counted_to = line + text.count("\n", counted_to, start), start
        try:
            pairs, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _BadLine(line, f"not valid JSON: {error}.") from None
        if not isinstance(pairs, tuple):
            raise _BadLine(line, 'expected an object, such as {"query": "…", "capability": "…"}.')
        yield line, list(pairs)


def _csv_records(text: str) -> _Records:
    if not text.strip():
        return
    csv.field_size_limit(MAX_BODY)
    lines = io.StringIO(text).readlines()
    skipped, delimiter = _find_header(lines)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header, width, line = list[str](), 0, skipped + 1
    try:
        for row in reader:
            if _is_header(row):  # the first row, and again where files were concatenated
                header, width = row, max(n for n, heading in enumerate(row, 1) if heading.strip())
            elif "".join(row[width:]).strip():
                hint = f"Put quotes around a query that holds {delimiter!r}."
                raise _BadLine(line, f"more cells than headings. {hint}")
            elif "".join(row).strip() and not (len(row) == 1 and row[0].startswith(("#", "```"))):
                yield line, list(zip(header, row, strict=False))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(line, f'not valid CSV: {error}. Close each quote, and double any " inside.') from None


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Returns the header's index and its delimiter. `csv.Sniffer` would guess, and a title misleads it."""
    for number, line in enumerate(lines[:_MAX_HEADER_LINE]):
        for delimiter in _DELIMITERS:
            if _is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                return number, delimiter
    raise _BadLine(1, "expected JSON Lines, or CSV in UTF-8 under a header with `query` and `capability`.")


def _is_header(row: list[str]) -> bool:
    return {"query", "capability"} <= set(map(_field, row))


def _field(heading: str) -> str:
    return heading.lstrip(BOM).strip().casefold()


def _label(line: int, pairs: list[tuple[str, Any]]) -> Label:
    fields: dict[str, str] = {}
    for heading, value in pairs:
        if (name := _field(heading)) not in _FIELDS:
            continue
        if name in fields:
            raise _BadLine(line, f"`{name}` appears twice. Keep one.")
        if not isinstance(value, str | None) or _SURROGATE.search(value or ""):
            raise _BadLine(line, f"`{name}` must be valid text, in quotes.")
        fields[name] = (value or "").strip()
    if not (query := fields.pop("query", "")):
        raise _BadLine(line, "there is no `query`. Add one, or delete the line.")
    if "capability" not in fields:  # reading a typo as "nothing should match" would teach a refusal
        raise _BadLine(
            line, "there is no `capability`. Where nothing should match, give null or an empty cell."
        )
    names = {name: None if value.lower() in ("", "null") else value for name, value in fields.items()}
    if names.get("agent") and not names["capability"]:
        raise _BadLine(line, "there is an `agent` but no `capability`. Name it, or leave both empty.")
    return Label(line, Feedback(query=query, **names))
