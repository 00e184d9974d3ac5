import functools

import pytest

from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
from agent_reach.control_plane.routing.encoder import load_encoder
from agent_reach.control_plane.routing.search.entry import texts_of
from agent_reach.control_plane.routing.search.index import Index


@pytest.fixture(scope="session")
def encoder():
    try:
        return load_encoder(None)
    except ModelUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def index_of(encoder):
    @functools.cache
    def vector(text):
        return encoder.encode([text])[0]

    def build(entries, previous=None, unwanted=()):
        texts = [*unwanted, *(text for entry in entries for text in texts_of(entry))]
        return Index.build(encoder, entries, {text: vector(text) for text in texts}, previous, unwanted)

    return build
