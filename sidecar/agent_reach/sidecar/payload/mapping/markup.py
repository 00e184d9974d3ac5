"""Reads XML and forms as objects whose values are all text. A name that repeats makes a list."""

from __future__ import annotations

import re
import sys
from collections import ChainMap
from typing import Any, NamedTuple, NoReturn
from urllib.parse import parse_qsl
from xml.parsers import expat

from agent_reach.model.limits import MAX_JSON_DEPTH, too_deep
from agent_reach.sidecar.payload.field_path import Path
from agent_reach.sidecar.payload.mapping.tree import ConversionError

_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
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
        raise ConversionError(
            (), f"it is neither JSON nor a form. Send NAME=VALUE pairs in {charset}"
        ) from None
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
            raise ConversionError(
                path, "it is given both as a value and with fields of its own. Send one of them"
            )
        if nested and nested[3]:
            parent.setdefault(path[-1], [])
        _add(parent, path[-1], value)
    return form


def from_xml(document: str | bytes) -> tuple[str, Any]:
    """The root element's name and value. Bytes are read in the encoding that they declare."""
    # Expat's own handling of namespaces copies a namespace, however long, into each name that uses it.
    parser, reader = expat.ParserCreate(), _XmlReader()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_dtd  # entities can only be declared inside one
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler = reader.text
    try:
        parser.Parse(document, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise ConversionError((), f"it is not valid XML ({error}). Correct it, or send JSON") from None
    return reader.document.fields.popitem()


class _Name(NamedTuple):
    namespace: str
    local: str
    is_attribute: bool


class _Element:
    def __init__(self, path: Path, namespaces: ChainMap[str, str]) -> None:
        self.path, self.namespaces, self.nil = path, namespaces, False
        self.fields: dict[str, Any] = {}
        self.names: dict[str, _Name] = {}
        self.text: list[str] = []

    def field_for(self, name: _Name) -> str:
        if self.names.setdefault(name.local, name) != name:
            raise ConversionError(
                (*self.path[1:], name.local),
                "it is both an attribute and an element, or is in two namespaces. Rename one",
            )
        return name.local

    def value(self) -> Any:
        text = "".join(self.text)
        if not self.fields:
            return None if self.nil and not text else text
        if not text.strip(" \t\r\n"):
            return self.fields
        if not all(name.is_attribute for name in self.names.values()):
            raise ConversionError(
                self.path[1:], "it mixes text with elements. Put the text in an element, or in CDATA"
            )
        return self.fields | {"#text": text}


class _XmlReader:
    def __init__(self) -> None:
        self.document = _Element((), ChainMap({"": "", "xml": "http://www.w3.org/XML/1998/namespace"}))
        self._open = [self.document]

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_JSON_DEPTH:
            raise too_deep()
        parent = self._open[-1]
        declarations = [written for written in attributes if written.partition(":")[0] == "xmlns"]
        # Interned, so that comparing two takes no longer for long ones.
        declared = {
            written.partition(":")[2]: sys.intern(attributes.pop(written)) for written in declarations
        }
        namespaces = parent.namespaces.new_child(declared) if declared else parent.namespaces
        element = _Element((*parent.path, parent.field_for(_resolve(tag, namespaces, False))), namespaces)
        for written, value in attributes.items():
            name = _resolve(written, namespaces, True)
            if name.namespace == _SCHEMA_INSTANCE and name.local == "nil":
                element.nil = value in ("true", "1")
            elif not (name.namespace == _SCHEMA_INSTANCE and name.local.endswith("Location")):
                if element.field_for(name) in element.fields:
                    raise ValueError("duplicate attribute")
                element.fields[name.local] = value
        self._open.append(element)

    def text(self, text: str) -> None:
        self._open[-1].text.append(text)

    def end(self, _tag: str) -> None:
        element = self._open.pop()
        _add(self._open[-1].fields, element.path[-1], element.value())


def _resolve(written: str, namespaces: ChainMap[str, str], is_attribute: bool) -> _Name:
    prefix, colon, local = written.rpartition(":")
    if colon and not (prefix and local and namespaces.get(prefix)):
        raise ValueError("unbound prefix")
    return _Name("" if is_attribute and not prefix else namespaces[prefix], local, is_attribute)


def _add(fields: dict[str, Any], name: str, value: Any) -> None:
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]


def _refuse_dtd(*_: object) -> NoReturn:
    raise ConversionError(
        (), "XML with a DTD or entities is not read. Remove the DOCTYPE, and write the values out"
    )
