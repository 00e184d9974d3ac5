"""Normalises names and shortens long texts for matching."""

import re
import unicodedata

_MAX_CHARACTERS = 2000
_LONG_BYTES = 400  # bytes, since a Chinese character says about as much as three letters
_MIN_SENTENCE, _SENTENCE_CHARACTERS = 8, 160
_SENTENCE_END = re.compile(r"[.!?:。！？：\n]")
_MIN_SUMMARY_CHARACTERS, _MAX_SUMMARY_CHARACTERS = 4, 240
# Not the stop of an abbreviation, nor a line break within a sentence.
_SUMMARY_END = re.compile(r"(?<!\.[a-z])(?<!\betc)(?<!\bvs)[.!?](?=\s)|[。！？]|\n(?![ \t]*[a-z(])")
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


def readings(query: str) -> list[str]:
    """The query, and of a long one its first and last sentences too: a pasted document would drown them."""
    query = query.strip()
    whole = tidy(query)
    if len(whole.encode()) <= _LONG_BYTES:
        return [whole] if whole else []
    return [whole, _first_sentence(query), _first_sentence(query[::-1])[::-1]]


def _first_sentence(text: str) -> str:
    text = text[:_SENTENCE_CHARACTERS]
    end = _SENTENCE_END.search(text, _MIN_SENTENCE)
    return text[: end.start()] if end else text


def summary_of(description: str) -> str:
    """The first sentence or line, which says what a tool does. The rest is often shared boilerplate."""
    description = description.strip()[:_MAX_SUMMARY_CHARACTERS]
    end = _SUMMARY_END.search(description, _MIN_SUMMARY_CHARACTERS)
    return " ".join(description[: end.start() if end else None].split())
