"""The parts of an OpenAPI description that the importer reads."""

from typing import Any, Literal

from msgspec import Struct, field

from agent_reach.model.agent import Schema
from agent_reach.model.codec import Reader


class Variable(Struct):
    default: str | int


class Server(Struct):
    url: str
    variables: dict[str, Variable] = {}


class Info(Struct):
    title: str = ""
    summary: Any = None
    description: Any = None
    version: str | int | float = ""


class Components(Struct, rename="camel"):
    security_schemes: dict[str, dict[str, Any]] = {}


class Description(Struct):
    info: Info = field(default_factory=Info)
    servers: list[Server] = []
    paths: dict[str, Any] = {}
    components: Components = field(default_factory=Components)


class Parameter(Struct):
    name: str
    location: Literal["path", "query", "header", "cookie"] = field(name="in")
    required: bool = False
    description: str = ""
    schema: Schema = {}
    style: str = ""
    explode: bool | None = None
    content: Any = None


class Media(Struct):
    schema: Schema = {}


class Body(Struct):
    content: dict[str, Media]
    required: bool = False


class PathItem(Struct):
    parameters: list[Any] = []
    servers: list[Server] = []


class Operation(PathItem, rename="camel"):
    operation_id: str = ""
    summary: str = ""
    description: str = ""
    tags: list[str] = []
    request_body: Any = None


READERS: dict[type, Reader[Any]] = {
    kind: Reader(kind, noun)
    for kind, noun in {
        Description: "OpenAPI document",
        PathItem: "path",
        Operation: "operation",
        Parameter: "parameter",
        Body: "request body",
    }.items()
}
