"""Fills a capability's `http` template from a payload. Values cannot alter its structure."""

from __future__ import annotations

import re
import string
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

import msgspec

from agent_reach._servers.model.parameters import TEMPLATE_FIELD
from agent_reach.errors import InvalidPayload, InvalidRequest, TooLarge
from agent_reach.http.message import FORM, JSON, header_lines, is_json, media_type
from agent_reach.model.agent import HttpTemplate
from agent_reach.model.text import without_bom
from agent_reach.sidecar.link.proxied import crosses

_MAX_BYTES = 64 * 1024
_QUERY_MARK = re.compile(r"\?(?![^{}]*\})")  # not the one in `{field?}`
_KEPT_IN_URL = string.punctuation.translate(str.maketrans("", "", '"<>\\^`{|}'))
_read_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

Fields = dict[str, msgspec.Raw]  # never parsed into numbers, so every digit arrives


class FilledRequest(NamedTuple):
    target: bytes
    header_lines: bytes
    body: bytes


class _Pattern:
    """Literal text with `{field}` and `{field?}` in it."""

    def __init__(self, source: str) -> None:
        parts = TEMPLATE_FIELD.split(source)
        self.literals, marked = parts[::2], parts[1::2]
        if re.search("[{}]", "".join(self.literals)):
            raise ValueError("has a brace that is not part of a `{field}`")
        self.names = [name.removesuffix("?") for name in marked]
        self.optional = {name[:-1] for name in marked if name.endswith("?")}

    def values(self, fields: Fields, *, repeats: bool = False) -> Iterator[list[str]]:
        """The fields' text: once, once for each item of a lone list, or never if it is left out."""
        if any(_is_absent(fields, name) for name in self.optional):
            return
        given = [(name, _required(fields, name)) for name in self.names]
        if repeats and len(given) == 1:
            yield from ([text] for text in _texts(*given[0]))
        else:
            yield [_text(*field) for field in given]

    def joined(self, values: list[str]) -> str:
        return "".join(literal + value for literal, value in zip(self.literals, [*values, ""], strict=True))

    def in_url(self, values: list[str]) -> str:
        return quote(self.joined([quote(value, safe="") for value in values]), safe=_KEPT_IN_URL)


class Template:
    """Raises ValueError, with what is wrong, for a template that could never be sent."""

    def __init__(self, declared: HttpTemplate, endpoint: bytes, secret_headers: Collection[str]) -> None:
        self.method = declared.method.encode()
        path, query = [*_QUERY_MARK.split(declared.path, maxsplit=1), ""][:2]
        base, _, self._base_query = endpoint.decode().partition("?")
        self._base = base.rstrip("/") if path else base
        if path[:1] not in ("", "/") or "#" in TEMPLATE_FIELD.sub("", declared.path):
            raise ValueError("needs a `path` that starts with / or ?, and has no #")
        self._segments = [_Pattern(segment) for segment in path.split("/")[1:]]
        if any(
            segment.optional or _escapes_segment(segment.joined(["x"] * len(segment.names)))
            for segment in self._segments
        ):
            raise ValueError("has a `path` with an optional field, a step of dots or an escaped slash")
        self._query = [_Pattern(pair) for pair in query.split("&") if pair]
        if any(pair.names and "=" not in pair.literals[0] for pair in self._query):
            raise ValueError("has a field for a query parameter's name. Write `name={field}`")

        headers = {name.lower(): value for name, value in declared.headers.items()}
        self._content_type = headers.pop("content-type", JSON.decode()).encode()
        self._is_form = media_type(self._content_type) == FORM
        if not (self._is_form or is_json(self._content_type)):
            raise ValueError(f"can send only JSON or {FORM.decode()}")
        self._headers = {name: _Pattern(value) for name, value in headers.items()}
        _check_headers(declared.headers, secret_headers)

        self._sends_rest = declared.body is None and declared.method not in ("GET", "HEAD")
        self._body = _Pattern(f"{{{declared.body}}}") if declared.body is not None else None
        texts = [*self._segments, *self._query, *self._headers.values()]
        self._in_head = {name for text in texts for name in text.names}

    def _target(self, fields: Fields) -> str:
        path = self._base
        for segment in self._segments:
            (values,) = segment.values(fields)
            filled = segment.in_url(values)
            # Escaping is not enough: many servers decode %2F and %2E before they route.
            if not all(values) or _escapes_segment(filled):
                name = segment.names[values.index("") if "" in values else 0]
                raise _invalid(name, "is one step of a path, so it cannot be empty or dots, or hold a slash")
            path += f"/{filled}"
        pairs = [pair.in_url(values) for pair in self._query for values in pair.values(fields, repeats=True)]
        query = "&".join(filter(None, [self._base_query, *pairs]))
        return f"{path}?{query}" if query else path

    def _filled_headers(self, fields: Fields) -> Iterator[tuple[bytes, bytes]]:
        for header, text in self._headers.items():
            for values in text.values(fields):
                for name, value in zip(text.names, values, strict=True):
                    if not _fits_a_header(value):
                        raise _invalid(name, "goes in a header, so it must be one line of unpadded ASCII")
                yield header.encode(), text.joined(values).encode()

    def _filled_body(self, fields: Fields) -> bytes:
        rest = {name: value for name, value in fields.items() if name not in self._in_head}
        if self._sends_rest:
            is_empty = not rest and self.method in (b"DELETE", b"OPTIONS")
            return b"" if is_empty else _as_form(rest) if self._is_form else msgspec.json.encode(rest)
        for name in rest.keys() - set(self._body.names if self._body else ()):
            raise _invalid(name[:300], "has no place in this request. Leave it out")
        if self._body is None or any(_is_absent(fields, name) for name in self._body.optional):
            return b""
        (name,) = self._body.names
        value = bytes(_required(fields, name))
        return _as_form(_fields_of(value, name)) if self._is_form else value

    def fill(self, payload: bytes) -> FilledRequest:
        if (
            self._sends_rest
            and not (self._in_head or self._is_form)
            and self.method in (b"POST", b"PUT", b"PATCH")
        ):
            fields, body = {}, payload  # it need not be an object
        else:
            fields = _fields_of(without_bom(payload) or b"{}", "")
            body = self._filled_body(fields)
        _check_size(sum(len(fields.get(name, b"")) for name in self._in_head))
        target = self._target(fields).encode()
        lines = header_lines(
            [*self._filled_headers(fields), *[(b"content-type", self._content_type)] * bool(body)]
        )
        _check_size(len(target) + len(lines))
        return FilledRequest(target, lines, body)


def _check_headers(headers: dict[str, str], secret_headers: Collection[str]) -> None:
    for name, value in headers.items():
        folded = name.lower().replace("_", "-")  # WSGI does not tell the two apart
        literal = TEMPLATE_FIELD.sub("x", value)
        if folded in {secret.replace("_", "-") for secret in secret_headers}:
            raise ValueError(f"sets `{name}`, which its credential sets. Take it out")
        if name.lower() != "content-type" and not crosses(folded.encode()):
            raise ValueError(f"sets `{name}`, which only the mesh may set. Take it out")
        if folded == "authorization" and literal == value:
            raise ValueError("holds a secret that every caller could read. Name a `credential` instead")
        try:
            header_lines([(name.encode(), literal.encode("ascii"))])
        except (InvalidRequest, UnicodeError):
            raise ValueError(f"has a header, {name!r:.100}, that is not one line of ASCII") from None


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise TooLarge("The fields that go in the URL and headers pass the limit of 64 KiB. Send less.")


def _escapes_segment(segment: str) -> bool:
    decoded = unquote(segment)
    return decoded.partition(";")[0] in (".", "..") or bool(re.search(r"[/\\\x00-\x1f\x7f]", decoded))


def _fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable() and value == value.strip()


def _fields_of(text: bytes, name: str) -> Fields:
    try:
        return _read_fields(text)
    except (ValueError, RecursionError):
        raise _invalid(name, "must be a JSON object, as the request is made of its fields") from None


def _is_absent(fields: Fields, name: str) -> bool:
    return name not in fields or fields[name] == msgspec.Raw(b"null")


def _required(fields: Fields, name: str) -> msgspec.Raw:
    if _is_absent(fields, name):
        raise _invalid(name, "is missing, and the request cannot be made without it")
    return fields[name]


def _text(name: str, value: msgspec.Raw) -> str:
    written = bytes(value)
    if written[:1] in b"[{n":
        raise _invalid(name, "must be a string, a number or a boolean")
    try:
        return msgspec.json.decode(written, type=str) if written.startswith(b'"') else written.decode()
    except ValueError:
        raise _invalid(name, "is not valid Unicode") from None


def _texts(name: str, value: msgspec.Raw) -> list[str]:
    return [_text(name, item) for item in (_read_items(value) if bytes(value).startswith(b"[") else [value])]


def _as_form(fields: Fields) -> bytes:
    given = {name: _texts(name, value) for name, value in fields.items() if not _is_absent(fields, name)}
    return urlencode(given, doseq=True).encode()


def _invalid(name: str, problem: str) -> InvalidPayload:
    return InvalidPayload(
        f"The payload's `{name}` {problem}." if name else f"The payload {problem}.", field=name
    )
