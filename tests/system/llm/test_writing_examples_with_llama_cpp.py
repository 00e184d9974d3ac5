import asyncio

import pytest

from tests.control_plane.parts import document
from tests.control_plane.replicas import Replicas
from tests.control_plane.routing.examples.test_writing_examples import listed
from tests.system.llm.small_model import llama_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


async def test_a_small_model_writes_examples_in_both_languages(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_KEY", "local-test-key")
    with llama_server("local-test-key") as url:
        async with Replicas(tmp_path) as replicas, asyncio.timeout(400):
            control = await replicas.start()
            await control.apply_policy(
                routing={"llm": {"base_url": url, "model": "m", "api_key_env": "LLM_KEY"}}
            )
            offered = {"get_forecast": "Get the weather forecast for a city."}
            await (await control.sidecar()).register(document("weather", capabilities=offered))
            while not (written := await listed(control)):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    [examples] = written.values()
    assert any("weather" in text.lower() for text in examples)
    assert any("天气" in text for text in examples)
