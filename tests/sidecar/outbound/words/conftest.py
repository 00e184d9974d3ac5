import pytest

from tests.harness.chat_model import ChatModel
from tests.sidecar.outbound.words.shop import SHOP


@pytest.fixture
def shop(pair):
    return pair.host("shop", capabilities=SHOP)


@pytest.fixture
def model():
    with ChatModel() as server:
        yield server
