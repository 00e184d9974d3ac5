import pytest

from agent_reach.control_plane.routing import encoder
from agent_reach.control_plane.store.sqlite import SqliteStore
from tests.control_plane.parts import Parts
from tests.control_plane.replicas import Replicas
from tests.control_plane.word_model import Hub


@pytest.fixture
async def store(tmp_path):
    opened = await SqliteStore.open(tmp_path / "store.sqlite")
    yield opened
    await opened.close()


@pytest.fixture
async def parts(store):
    async with Parts(store) as running:
        yield running


@pytest.fixture
def hub(monkeypatch):
    models = Hub()
    monkeypatch.setattr(encoder, "load_encoder", models.load)
    yield models
    models.release()


@pytest.fixture
async def replicas(tmp_path, hub):
    async with Replicas(tmp_path) as running:
        yield running


@pytest.fixture
async def control(replicas):
    return await replicas.start()
