"""How names and long texts are read."""

import re
import unicodedata

_MAX_CHARACTERS = 2000
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_\-./]")


def in_words(name: str) -> str:
    """`getDOMElement` and `get_dom_element` are both "get dom element"."""
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split())


def tidy(text: str) -> str:
    """Folds variant characters and white space. Of a long text it keeps both ends, where the request is."""
    text = text.strip()
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]} {text[-_MAX_CHARACTERS // 2 :]}"
    text = text.encode(errors="replace").decode()  # JSON can carry lone surrogates
    return " ".join(unicodedata.normalize("NFKC", text).split())
