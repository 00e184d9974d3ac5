"""Bytes as text. This is the only module that knows about byte-order marks."""

import codecs

BOM = "\ufeff"


def to_text(data: bytes, charset: str = "utf-8") -> str:
    """Raises `UnicodeError`, or `LookupError` for an unknown charset."""
    return data.decode(charset).removeprefix(BOM)


def without_bom(data: bytes) -> bytes:
    """For UTF-8 that stays bytes, such as JSON on its way to a parser."""
    return data.removeprefix(codecs.BOM_UTF8)
