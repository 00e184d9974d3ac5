import pytest

from tests.harness.chat_model import ChatModel
from tests.harness.pair import pair, shared_pair  # noqa: F401
from tests.words.shop import SHOP


@pytest.fixture
def shop(pair):  # noqa: F811
    return pair.host("shop", capabilities=SHOP)


@pytest.fixture
def model():
    with ChatModel() as server:
        yield server
