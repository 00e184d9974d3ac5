import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from agent_reach.control_plane.routing.embedding import default_model, onnx_encoder
from agent_reach.control_plane.routing.embedding.default_model import NAME, REPOSITORY, cache_folder
from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
from agent_reach.control_plane.routing.encoder import load_encoder

TEXTS = ["refund this invoice", "把这张发票退款", "", "half a pair: \ud83d", "<|return|> </s>", "word " * 500]
LOAD = """
import sys
from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
from agent_reach.control_plane.routing.encoder import load_encoder
try:
    print(load_encoder(sys.argv[1] or None).name)
except ModelUnavailable as error:
    print("unavailable:", error)
"""


@pytest.fixture
def load_with_no_hub(tmp_path):
    """Loads a model in a process that has an empty cache, and a hub that refuses connections."""

    def load(model, **variables):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
            env = os.environ | hub | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)} | variables
            return subprocess.check_output([sys.executable, "-c", LOAD, model], env=env, text=True).strip()

    return load


def test_a_vector_has_unit_length_and_does_not_depend_on_its_batch(encoder):
    together = encoder.encode(TEXTS)
    assert together.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(together, [encoder.encode([text])[0] for text in TEXTS])
    assert encoder.encode([]).shape == (0, encoder.dimension)


def test_a_processor_that_needs_wide_sums_gets_the_same_vectors(encoder, monkeypatch):
    monkeypatch.setattr(onnx_encoder, "_sums_overflow", lambda probe, width: True)
    np.testing.assert_allclose(load_encoder(None).encode(TEXTS), encoder.encode(TEXTS), atol=1e-5)


def test_bytes_that_the_vocabulary_lacks_do_no_harm(encoder):
    characters = [*range(0x800), *range(0x800, 0x110000, 0x1000)]
    texts = ["".join(map(chr, characters[start : start + 400])) for start in range(0, len(characters), 400)]
    assert np.isfinite(encoder.encode(texts)).all()


def test_both_ends_of_a_long_text_count_and_its_middle_does_not(encoder):
    filler = " and so on" * 5000
    whole, start, middle, end = encoder.encode(
        [f"{a}{filler} {b}{filler} {c}" for a, b, c in ("xxx", "yxx", "xyx", "xxy")]
    )
    assert np.array_equal(whole, middle)
    assert not np.array_equal(whole, start)
    assert not np.array_equal(whole, end)


def test_a_cached_model_loads_with_no_hub(encoder, load_with_no_hub):
    assert load_with_no_hub("", HF_HOME=str(cache_folder().parent)) == encoder.name


def test_the_default_model_loads_from_a_folder(encoder, load_with_no_hub, tmp_path):
    shutil.copytree(cache_folder() / NAME, tmp_path / "carried" / NAME)
    assert load_with_no_hub(str(tmp_path / "carried")) == encoder.name


def test_a_model_that_cannot_be_had_says_what_to_do(load_with_no_hub):
    said = load_with_no_hub("", HF_HUB_OFFLINE="1")
    assert said.startswith("unavailable:")
    assert REPOSITORY in said
    assert "HF_ENDPOINT" in said


def test_a_folder_made_by_an_earlier_release_says_how_to_make_it_again(tmp_path):
    (old := tmp_path / "granite-embedding-97m-multilingual-r2@d0638e6-q8-v2").mkdir()
    (old / "graph.onnx").touch()
    with pytest.raises(ModelUnavailable, match=r"another release.*97m.*needs.*311m.*copy"):
        load_encoder(str(tmp_path))


def test_another_model_is_never_swapped_for_the_default(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ModelUnavailable, match=r"someone/model.*pip install"):
        load_encoder("someone/model")


def test_a_damaged_cache_is_named(tmp_path):
    (tmp_path / NAME).mkdir()
    with pytest.raises(ModelUnavailable, match=r"granite.*Delete that folder"):
        load_encoder(str(tmp_path))


def test_a_failed_conversion_leaves_no_half_made_model(tmp_path, monkeypatch):
    monkeypatch.setattr(default_model, "_download", lambda: tmp_path / "snapshots" / "empty")
    with pytest.raises(ModelUnavailable, match=r"cannot be converted.*config\.json"):
        default_model.prepare(tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
