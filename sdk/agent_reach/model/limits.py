"""The limits on input, and the errors that name them."""

import functools
import re
from itertools import accumulate

from agent_reach.errors import TooLarge

MAX_BODY = 16 * 1024 * 1024
MAX_HEADERS = 64 * 1024
MAX_JSON_DEPTH = 128
MAX_CAPABILITIES = 10_000
MAX_LABELS = 20_000
MAX_AGENT_VALUES = 1_000_000  # every sidecar that may see the agent holds them all

_ESCAPE = re.compile(rb'\\[\\"]')
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEP = [(byte in b"[") - (byte in b"]") for byte in range(256)]


def body_too_large() -> TooLarge:
    return TooLarge(
        f"The body is over the limit of {MAX_BODY >> 20} MiB. Send a reference to the data instead."
    )


def headers_too_large() -> TooLarge:
    return TooLarge(f"The headers are over the limit of {MAX_HEADERS >> 10} KiB. Move data into the body.")


def too_deep() -> TooLarge:
    return TooLarge(f"The document is nested past the depth limit of {MAX_JSON_DEPTH}. Flatten it.")


def why_unreadable(error: Exception) -> str:
    """A parser's error message, with a stack overflow reported as the depth limit."""
    # The schema validator reports a stack overflow with this text.
    if isinstance(error, RecursionError) or str(error) == "Recursion limit reached":
        return f"it is nested past the depth limit of {MAX_JSON_DEPTH}"
    return str(error)


def has_more_values(text: bytes, limit: int, marks: bytes = b",[{") -> bool:
    """Whether a document may hold over `limit` values. It counts the bytes in `marks`, and parses nothing."""
    return len(text) > limit and len(text.translate(None, _bytes_other_than(marks))) > limit


@functools.cache
def _bytes_other_than(kept: bytes) -> bytes:
    return bytes(set(range(256)) - set(kept))


def check_json_depth(text: bytes, *, wrapping: int = 0) -> None:
    """Refuses deep JSON before a recursive parser sees it. `wrapping` levels do not count."""
    # `replace` counts the brackets with memchr and stops at the limit, where `count` looks at every byte.
    arrays = len(text) - len(text.replace(b"[", b"", MAX_JSON_DEPTH + 1))
    objects = len(text) - len(text.replace(b"{", b"", MAX_JSON_DEPTH + 1))
    if arrays + objects <= MAX_JSON_DEPTH:
        return
    unescaped = _ESCAPE.sub(b"", text) if b"\\" in text else text
    structure = unescaped.translate(_ONE_KIND_OF_BRACKET, _NOT_STRUCTURE)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    # Most brackets close at once. Removing those, three levels deep, leaves few to count.
    peeled = brackets.replace(b"[]", b"").replace(b"[]", b"").replace(b"[]", b"")
    if peeled.count(b"[") + 3 <= MAX_JSON_DEPTH:
        return
    if MAX_JSON_DEPTH + wrapping + 1 in accumulate(map(_STEP.__getitem__, brackets)):
        raise too_deep()
