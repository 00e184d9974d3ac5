"""The default models' tokenizers. The `tokenizers` package would take about 500 MB for the two."""

import json
import shutil
from pathlib import Path
from typing import Protocol

import msgspec
import sentencepiece
import tiktoken

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
BYTE_PAIR_FILE = "tokenizer.json"
_EXPORTED_BYTE_PAIRS = "byte_pairs.msgpack"


class Tokenizer(Protocol):
    start: int
    end: int

    def ids(self, text: str) -> list[int]: ...


class _Sentencepiece:
    """XLM-RoBERTa's numbering: start, padding, end and unknown come first, and the pieces move up by one."""

    start, end, _UNKNOWN = 0, 2, 3

    def __init__(self, path: Path) -> None:
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())

    def ids(self, text: str) -> list[int]:
        return [piece + 1 if piece else self._UNKNOWN for piece in self._pieces.encode(text)]


class _Vocabulary(msgspec.Struct):
    pattern: str
    ranks: dict[bytes, int]
    start: int
    end: int


class _BytePairs:
    def __init__(self, path: Path) -> None:
        vocabulary = msgspec.msgpack.decode(path.read_bytes(), type=_Vocabulary)
        self.start, self.end = vocabulary.start, vocabulary.end
        # The vocabulary lacks a few single bytes, on which tiktoken would panic. The model skips them.
        self._size = len(vocabulary.ranks)
        for byte in range(256):
            vocabulary.ranks.setdefault(bytes([byte]), self._size + byte)
        self._pairs = tiktoken.Encoding(
            path.name, pat_str=vocabulary.pattern, mergeable_ranks=vocabulary.ranks, special_tokens={}
        )

    def ids(self, text: str) -> list[int]:
        return [rank for rank in self._pairs.encode_ordinary(text) if rank < self._size]


def export_tokenizer(checkpoint: Path, target: Path) -> None:
    if (checkpoint / SENTENCEPIECE_FILE).exists():
        shutil.copyfile(checkpoint / SENTENCEPIECE_FILE, target / SENTENCEPIECE_FILE)
        return
    tokenizer = json.loads((checkpoint / BYTE_PAIR_FILE).read_bytes())
    config = json.loads((checkpoint / "config.json").read_bytes())
    # The file spells a printable byte as itself, and the others as the characters from U+0100 on.
    unprintable = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
    to_byte = dict(enumerate(unprintable, start=0x100))
    vocabulary = _Vocabulary(
        pattern=tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"],
        ranks={
            token.translate(to_byte).encode("latin-1"): rank
            for token, rank in tokenizer["model"]["vocab"].items()
        },
        start=config["cls_token_id"],
        end=config["sep_token_id"],
    )
    (target / _EXPORTED_BYTE_PAIRS).write_bytes(msgspec.msgpack.encode(vocabulary))


def load_tokenizer(exported: Path) -> Tokenizer:
    if (exported / SENTENCEPIECE_FILE).exists():
        return _Sentencepiece(exported / SENTENCEPIECE_FILE)
    return _BytePairs(exported / _EXPORTED_BYTE_PAIRS)
