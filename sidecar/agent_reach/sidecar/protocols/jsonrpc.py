"""JSON-RPC's envelope and errors, which A2A and MCP share."""

import msgspec

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603

ABSENT = msgspec.Raw()


class ErrorObject(msgspec.Struct, omit_defaults=True):
    code: int
    message: str = ""
    data: msgspec.Raw = ABSENT


def framed(**members: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **members})
