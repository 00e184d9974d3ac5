"""Needs PyTorch: `make test-torch`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from agent_reach.control_plane.routing.embedding.default_model import REPOSITORY, REVISION
from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
from agent_reach.control_plane.routing.embedding.onnx_encoder import OnnxEncoder
from agent_reach.control_plane.routing.encoder import load_encoder
from agent_reach.control_plane.routing.search.background import REQUESTS
from agent_reach.control_plane.routing.search.entry import Entry, texts_of
from agent_reach.control_plane.routing.search.index import Index
from agent_reach.control_plane.routing.text import tidy

pytestmark = pytest.mark.slow

TEXTS = [
    *REQUESTS,
    "Où est passée ma commande n° 42 ? 🙂",
    "請求書を払い戻してください",
    "Верните деньги за заказ",
    "SELECT * FROM t WHERE id=9007199254740993;",
    " ".join(REQUESTS[:20:2]),  # longer than the window of the local attention layers
]


def test_a_freshly_converted_model_gives_the_vectors_of_the_original(tmp_path):
    from sentence_transformers import SentenceTransformer

    with ThreadPoolExecutor(2) as pool:  # as when two control planes start at once
        first, second = pool.map(lambda encoder: encoder.encode(TEXTS), pool.map(OnnxEncoder, [tmp_path] * 2))
    np.testing.assert_array_equal(first, second)

    original = SentenceTransformer(REPOSITORY, revision=REVISION, device="cpu").float()
    theirs = original.encode([tidy(text) for text in TEXTS], normalize_embeddings=True)
    assert (first * theirs).sum(axis=1).min() > 0.997


@pytest.mark.parametrize("given_by", ["hub name", "folder"])
def test_another_model_routes_and_refuses_with_no_tuning(given_by, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = "sentence-transformers/all-MiniLM-L6-v2"
    if given_by == "folder":
        SentenceTransformer(model, device="cpu").save(str(tmp_path))
        model = str(tmp_path)
    encoder = load_encoder(model)
    entries = [
        Entry("default", "billing", "refund", "Refund a paid invoice"),
        Entry("default", "billing", "total", "Look up an invoice's total"),
        Entry("default", "shipping", "track", "Track a parcel"),
    ]
    texts = [text for entry in entries for text in texts_of(entry)]
    index = Index.build(encoder, entries, dict(zip(texts, encoder.encode(texts), strict=True)))

    found = index.search("and so on " * 500 + ". Where has my package got to?", k=1)
    assert found.matches[0].entry.capability == "track"
    assert found.matches[0].similarity >= found.threshold
    assert index.search("book me a flight to Paris", k=1).matches[0].similarity < found.threshold


def test_a_folder_that_holds_no_model_is_refused(tmp_path):
    with pytest.raises(ModelUnavailable, match="hub name or folder"):
        load_encoder(str(tmp_path))
