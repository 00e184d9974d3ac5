"""Reads the YAML or JSON files that operators write, and writes YAML that reads back the same."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar

import yaml

from agent_reach._servers.model.input_file import read_input
from agent_reach.errors import InvalidRequest, ReachError, TooLarge
from agent_reach.model.codec import Reader
from agent_reach.model.limits import MAX_BODY, MAX_JSON_DEPTH, body_too_large, too_deep

T = TypeVar("T")

_STRAY_CHARACTER_HINT = (
    " Look near there for a tab, a no-break space, a code fence or text that needs quotes."
)


class _Loader(yaml.CSafeLoader):
    """Reads scalars as JSON does, so that `no`, `007`, `1:30` and dates stay the text that was typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"`{key.value}` appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever either `_Loader` or a YAML 1.1 reader would take for something other than text."""


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|-?[1-9][0-9]*[eE][-+]?[0-9]+",
    "merge": r"<<",
}.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False)


def read_documents(path: Path, reader: Reader[T]) -> list[T]:
    """Every document in a file, or on standard input for `-`. A top-level list counts as several."""
    return parse_documents(read_input(path), str(path), reader, is_json=path.suffix.lower() == ".json")


def parse_documents(text: bytes, source: str, reader: Reader[T], *, is_json: bool = False) -> list[T]:
    """`source` names the text in errors."""
    language = "JSON" if is_json else "YAML"
    place = source
    try:
        if len(text) > MAX_BODY:
            raise body_too_large()
        found = [value for value in (_load_json if is_json else _load_yaml)(text) if value is not None]
        items = [item for value in found for item in (value if isinstance(value, list) else [value])]
        documents = []
        for number, item in enumerate(items, 1):
            place = f"{source}, document {number}" if len(items) > 1 else place
            documents.append(reader.from_builtins(item))
        return documents
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _STRAY_CHARACTER_HINT if isinstance(error, yaml.scanner.ScannerError) else ""
        raise InvalidRequest(f"{source}{line}: not valid YAML: {error.problem}.{hint}") from None
    except json.JSONDecodeError as error:
        raise InvalidRequest(f"{source}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # PyYAML's tags raise all four
        reason = str(error).partition("\n")[0]
        raise InvalidRequest(f"{source} is not valid {language} in UTF-8: {reason}.") from None
    except RecursionError:
        raise TooLarge(f"{source}: {too_deep().detail}") from None
    except ReachError as error:
        raise type(error)(f"{place}: {error.detail}", **error.extra) from None


def _load_json(text: bytes) -> list[Any]:
    """JSON is not quite YAML: libyaml refuses the `\\ud83d\\ude00` that JSON writers make of an emoji."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                raise InvalidRequest(f"`{key}` appears twice. Keep one.")
        return dict(pairs)

    def refuse(constant: str) -> NoReturn:
        raise InvalidRequest(f"JSON has no {constant}. Write a number, or null.")

    return [json.loads(text, object_pairs_hook=without_repeats, parse_constant=refuse)]


def _load_yaml(text: bytes) -> list[Any]:
    _check_expanded_size(text)
    return list(yaml.load_all(text, _Loader))


def _check_expanded_size(text: bytes) -> None:
    """Aliases let a small file stand for a huge one, so size and depth are counted before building it."""
    size = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise too_deep()
            size += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = size - start
        if size > MAX_BODY:
            raise body_too_large()
        if len(opened) > MAX_JSON_DEPTH:
            raise too_deep()
