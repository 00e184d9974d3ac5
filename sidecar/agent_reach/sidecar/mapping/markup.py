"""Reads XML and forms as objects whose values are all text. A name that repeats makes a list."""

from __future__ import annotations

import re
from typing import Any, NoReturn
from urllib.parse import parse_qsl
from xml.parsers import expat

from agent_reach.model.limits import MAX_JSON_DEPTH, too_deep
from agent_reach.sidecar.mapping.tree import Path, Unfit

_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance "
_NESTED_NAME = re.compile(r"([^\[\]]+)((?:\[[^\[\]]+])*+)(\[])?")


def from_form(text: str, charset: str) -> dict[str, Any]:
    """`a[b]=1` nests, and `a[]=1` is a list."""
    try:
        pairs = parse_qsl(
            text.strip("&\r\n"),
            keep_blank_values=True,
            strict_parsing=True,
            encoding=charset,
            errors="strict",
        )
    except ValueError:
        raise Unfit((), f"it is neither JSON nor a form. Send NAME=VALUE pairs in {charset}") from None
    form: dict[str, Any] = {}
    for name, value in pairs:
        nested = _NESTED_NAME.fullmatch(name)
        path = (nested[1], *re.findall(r"[^\[\]]+", nested[2])) if nested else (name,)
        if len(path) >= MAX_JSON_DEPTH:
            raise too_deep()
        parent = form
        for step in path[:-1]:
            parent = parent.setdefault(step, {}) if isinstance(parent, dict) else parent
        if not isinstance(parent, dict) or isinstance(parent.get(path[-1]), dict):
            raise Unfit(path, "it is given both as a value and with fields of its own. Send one of them")
        if nested and nested[3]:
            parent.setdefault(path[-1], [])
        _add(parent, path[-1], value)
    return form


def from_xml(document: str | bytes) -> tuple[str, Any]:
    """The root element's name and value. Bytes are read in the encoding that they declare."""
    parser, reader = expat.ParserCreate(namespace_separator=" "), _XmlReader()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_dtd  # entities can only be declared inside one
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler = reader.text
    try:
        parser.Parse(document, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise Unfit((), f"it is not valid XML ({error}). Correct it, or send JSON") from None
    return reader.document.fields.popitem()


class _Element:
    def __init__(self, path: Path) -> None:
        self.path, self.nil = path, False
        self.fields: dict[str, Any] = {}
        self.spellings: dict[str, str] = {}
        self.text: list[str] = []

    def name_for(self, spelling: str) -> str:
        """The field for an element or an @attribute, which is its name without the namespace."""
        name = spelling.rpartition(" ")[2].removeprefix("@")
        if self.spellings.setdefault(name, spelling) != spelling:
            raise Unfit(
                (*self.path[1:], name),
                "it is both an attribute and an element, or is in two namespaces. Rename one",
            )
        return name

    def value(self) -> Any:
        text = "".join(self.text)
        if not self.fields:
            return None if self.nil and not text else text
        if not text.strip(" \t\r\n"):
            return self.fields
        if not all(spelling.startswith("@") for spelling in self.spellings.values()):
            raise Unfit(self.path[1:], "it mixes text with elements. Put the text in an element, or in CDATA")
        return self.fields | {"#text": text}


class _XmlReader:
    def __init__(self) -> None:
        self.document = _Element(())
        self._open = [self.document]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_JSON_DEPTH:
            raise too_deep()
        parent = self._open[-1]
        element = _Element((*parent.path, parent.name_for(tag)))
        for name, value in attributes.items():
            if name == _SCHEMA_INSTANCE + "nil":
                element.nil = value in ("true", "1")
            elif not (name.startswith(_SCHEMA_INSTANCE) and name.endswith("Location")):
                element.fields[element.name_for("@" + name)] = value
        self._open.append(element)

    def text(self, text: str) -> None:
        self._open[-1].text.append(text)

    def end(self, _tag: str) -> None:
        element = self._open.pop()
        _add(self._open[-1].fields, element.path[-1], element.value())


def _add(fields: dict[str, Any], name: str, value: Any) -> None:
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]


def _refuse_dtd(*_: object) -> NoReturn:
    raise Unfit((), "XML with a DTD or entities is not read. Remove the DOCTYPE, and write the values out")
