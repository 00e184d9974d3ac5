"""The default model's tokenizer, run by sentencepiece, which takes far less memory than `tokenizers`."""

import json
import re
from pathlib import Path

import sentencepiece

SOURCE_FILE = "tokenizer.json"
_EXPORTED_FILE = "tokenizer.model"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class Tokenizer:
    def __init__(self, exported: Path) -> None:
        model = (exported / _EXPORTED_FILE).read_bytes()
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.start: int = self._pieces.bos_id()

    def ids(self, text: str) -> list[int]:
        ids: list[int] = self._pieces.encode(text)
        return ids


def export_tokenizer(checkpoint: Path, target: Path) -> None:
    """The vocabulary was made by sentencepiece, so its pieces are numbered in the order that they merge."""
    from sentencepiece import sentencepiece_model_pb2 as pb

    vocabulary: dict[str, int] = json.loads((checkpoint / SOURCE_FILE).read_bytes())["model"]["vocab"]
    model = pb.ModelProto(  # type: ignore[attr-defined]
        trainer_spec={"model_type": "BPE", "byte_fallback": True, "bos_piece": "<bos>"},
        normalizer_spec={"name": "identity", "add_dummy_prefix": False, "remove_extra_whitespaces": False},
    )
    special = {"<unk>": "UNKNOWN", "<pad>": "CONTROL", "<bos>": "CONTROL", "<eos>": "CONTROL"}
    for piece in sorted(vocabulary, key=vocabulary.__getitem__):
        kind = "BYTE" if _BYTE.fullmatch(piece) else special.get(piece, "NORMAL")
        model.pieces.add(piece=piece, score=-vocabulary[piece], type=kind)
    (target / _EXPORTED_FILE).write_bytes(model.SerializeToString())
