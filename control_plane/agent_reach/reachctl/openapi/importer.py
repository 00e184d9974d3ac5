"""Builds an agent document from a service's OpenAPI 3.0 or 3.1 description."""

import fnmatch
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from agent_reach._servers.model.discovered import description_from
from agent_reach._servers.model.yaml_file import read_documents
from agent_reach.errors import InvalidRequest, TooLarge
from agent_reach.http.message import FORM, JSON, is_json
from agent_reach.model.agent import Schema
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.limits import MAX_BODY
from agent_reach.model.names import MAX_NAME
from agent_reach.reachctl.openapi.document import READERS, Body, Description, Operation, Parameter, PathItem
from agent_reach.reachctl.openapi.schemas import Schemas
from agent_reach.sidecar.link.proxied import crosses

T = TypeVar("T")

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options")
_SEPARATORS = {"form": "commas", "simple": "commas", "spaceDelimited": "spaces", "pipeDelimited": "bars"}
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description", "example"}


class Service:
    """A described service. `warn` is called for each operation or parameter that is left out."""

    def __init__(self, file: Path, warn: Callable[[str], None]) -> None:
        documents = read_documents(file, Reader(dict[str, Any], "OpenAPI document"))
        version = str(documents[0].get("openapi")) if len(documents) == 1 else ""
        if not re.match(r"3\.[01]\b", version):
            raise InvalidRequest(
                f"{file} is not OpenAPI 3.0 or 3.1. Convert Swagger 2 first; give an agent document as -f."
            )
        self._file, self._warn = file, warn
        self._schemas = Schemas(documents[0], is_3_0=version.startswith("3.0"))
        self._described = self._read(Description, documents[0])
        schemes = self._described.components.security_schemes.values()
        self._secret_headers = {"accept", "authorization"} | {
            str(scheme.get("name")).lower() for scheme in schemes if scheme.get("in") == "header"
        }

    def agent_document(self, *, name: str, endpoint: str, only: list[str]) -> dict[str, Any]:
        info = self._described.info
        if not (name := name or _identifier(info.title).lower()):
            raise InvalidRequest(f"{self._file} has no title. Name the agent with --name.")
        endpoint = endpoint or self._server()
        capabilities, size = [], 0
        for capability in self._capabilities(only):
            capabilities.append(capability)
            if (size := size + len(to_json(capability))) > MAX_BODY:
                raise TooLarge("The capabilities pass a document's limit of 16 MiB. Choose some with --only.")
        if not capabilities:
            raise InvalidRequest(
                f"{self._file} has no operation that can be called{' and fits --only' * bool(only)}."
            )
        return {
            "name": name,
            "endpoint": endpoint,
            "description": description_from(info.summary, info.description, info.title),
            "version": str(info.version),
            "capabilities": capabilities,
        }

    def _server(self) -> str:
        for server in self._described.servers[:1]:
            url = server.url
            for name, variable in server.variables.items():
                url = url.replace(f"{{{name}}}", str(variable.default))
            if url.startswith(("http://", "https://")):
                return url
        raise InvalidRequest(f"{self._file} does not say where the service listens. Give --endpoint URL.")

    def _read(self, kind: type[T], node: Any) -> T:
        read: T = READERS[kind].from_builtins(self._schemas.resolved(node))
        return read

    def _capabilities(self, only: list[str]) -> Iterator[dict[str, Any]]:
        taken: set[str] = set()
        for path, node in self._described.paths.items():
            item = self._schemas.resolved(node) if path.startswith("/") else None
            for method in (method for method in _METHODS if isinstance(item, dict) and method in item):
                label = f"{method.upper()} {path}"
                try:
                    operation = self._read(Operation, item[method])  # type: ignore[index]
                    name = _unused(operation.operation_id.strip() or _identifier(label).lower(), taken)
                    if not only or any(fnmatch.fnmatchcase(name, pattern) for pattern in only):
                        yield {"name": name} | self._capability(
                            method.upper(), path, self._read(PathItem, item), operation
                        )
                except InvalidRequest as error:
                    self._warn(f"Left out {label}: {error.detail}")

    def _capability(self, method: str, path: str, shared: PathItem, operation: Operation) -> dict[str, Any]:
        if (operation.servers or shared.servers) not in ([], self._described.servers):
            raise InvalidRequest("It is on a server of its own.")
        label = f"{method} {path}"
        listed = (self._read(Parameter, node) for node in (*shared.parameters, *operation.parameters))
        parameters = {(one.location, one.name): one for one in listed}  # the operation's own win
        if missing := [name for name in re.findall(r"\{(.*?)\}", path) if ("path", name) not in parameters]:
            raise InvalidRequest(f"It does not describe its parameter `{missing[0]}`.")
        properties, required, query, headers = {}, [], [], {}
        taken: set[str] = set()
        for (location, name), parameter in sorted(parameters.items(), key=lambda pair: pair[0][0] != "path"):
            if location == "header" and (
                name.lower() in self._secret_headers or not crosses(name.lower().encode())
            ):
                continue  # the mesh or a credential sets it
            needed = parameter.required or location == "path"
            if (schema := self._parameter_schema(parameter)) is None:
                if needed:
                    raise InvalidRequest(f"A template cannot write its {location} parameter `{name}`.")
                self._warn(
                    f"Left out the {location} parameter `{name}` of {label}: a template cannot write it."
                )
                continue
            key = _unused(f"{location}_{name}" if name in taken else name, taken)
            properties[key], slot = schema, f"{{{key}{'' if needed else '?'}}}"
            required += [key] * needed
            if location == "query":
                query.append(f"{quote(name, safe='')}={slot}")
            elif location == "header":
                headers[name] = slot

        http: dict[str, Any] = {"method": method, "path": f"{path}?{'&'.join(query)}" if query else path}
        # Otherwise a misspelt option would be silently ignored.
        others: Schema = {"additionalProperties": False}
        if operation.request_body is not None:
            body = self._read(Body, operation.request_body)
            content_type = _content_type(body)
            headers |= {} if content_type == JSON.decode() else {"Content-Type": content_type}
            schema = body.content[content_type].schema
            if body.required and method not in ("GET", "HEAD") and (record := self._record(schema, taken)):
                properties |= record["properties"]
                required += record.get("required", [])
                others = {"additionalProperties": record.get("additionalProperties", True)}
            else:
                key = _unused("body", taken)
                properties[key], http["body"] = schema, key if body.required else f"{key}?"
                required += [key] * body.required
        words = (text.strip() for text in (operation.summary, operation.description))
        return {
            "description": "\n".join(dict.fromkeys(filter(None, words))) or label,
            "tags": operation.tags,
            "effects": "read_only" if method in ("GET", "HEAD") else "unsafe",
            "http": http | ({"headers": headers} if headers else {}),
            "input_schema": self._schemas.standalone(
                {"type": "object", "properties": properties, "required": required, **others}
            ),
        }

    def _parameter_schema(self, parameter: Parameter) -> Schema | None:
        """Returns None for a parameter that an HTTP template cannot express."""
        style = parameter.style or ("form" if parameter.location == "query" else "simple")
        shape = self._schemas.resolved(parameter.schema)
        kind = shape.get("type") if isinstance(shape, dict) else None
        if (
            parameter.location == "cookie"
            or parameter.content
            or style not in _SEPARATORS
            or kind == "object"
        ):
            return None
        repeats = parameter.location == "query" and (
            style == "form" if parameter.explode is None else parameter.explode
        )
        if kind == "array" and not repeats:
            about = f"{parameter.description} Values joined by {_SEPARATORS[style]}."
            return {"type": "string", "description": about.strip()}
        return parameter.schema | ({"description": parameter.description} if parameter.description else {})

    def _record(self, schema: Schema, taken: set[str]) -> Schema | None:
        """The body's schema, if its fields can stand beside the parameters and mean the same."""
        match record := self._schemas.resolved(schema):
            case {"properties": dict(fields)} if record.keys() <= _PLAIN_OBJECT and not fields.keys() & taken:
                return dict(record) if isinstance(record.get("required", []), list) else None
        return None


def _content_type(body: Body) -> str:
    for fits in (is_json, FORM.__eq__):
        for content_type in body.content:
            if fits(content_type.encode()) and "*" not in content_type:
                return content_type
    raise InvalidRequest(f"Its body is {' or '.join(body.content)}, and only JSON or a form can be sent.")


def _identifier(text: str) -> str:
    return "_".join(re.findall(r"\w+", text))


def _unused(name: str, taken: set[str]) -> str:
    """Adds the name that it returns to `taken`."""
    name = unused = name[: MAX_NAME - 10]
    number = 1
    while unused in taken:
        number += 1
        unused = f"{name}_{number}"
    taken.add(unused)
    return unused
