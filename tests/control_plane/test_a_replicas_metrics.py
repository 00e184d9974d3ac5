import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent_reach._servers.daemon.address import Address
from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.interface import StoreUnavailable
from tests.harness.etcd import free_ports
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for
from tests.system.robustness.no_model import without_a_model


def scraped(control, name, **labels):
    text = httpx.get(f"{control.addresses['http']}/metrics", trust_env=False, verify=False, timeout=30).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    [value] = (s.value for s in samples if (s.name, s.labels) == (f"reach_control_{name}", labels))
    return value


def test_route_lag_lasts_until_the_sidecar_has_the_change_and_refused_searches_count(tmp_path):
    with Mesh(tmp_path) as mesh, HttpAgent() as agent:
        control = mesh.add_control("--http", "127.0.0.1:0", *without_a_model(tmp_path))
        sidecar, stalled = mesh.add_sidecar(), mesh.add_sidecar()
        stalled.freeze()
        capability = {"name": "greet", "description": "Say hello"}
        sidecar.register(name="greeter", endpoint=agent.endpoint, capabilities=[capability])
        wait_for(lambda: scraped(control, "instances"))
        time.sleep(0.5)  # the lag to be measured
        stalled.thaw()
        wait_for(lambda: scraped(control, "route_lag_seconds_sum") >= 0.5)

        assert scraped(control, "routing_refusals_total", code="unavailable") == 0
        assert sidecar.send(query="say hello").status_code == 503
        assert scraped(control, "routing_refusals_total", code="unavailable") >= 1
        assert scraped(control, "store_errors_total") == 0


async def test_an_etcd_that_does_not_answer_counts_as_errors():
    store = EtcdStore([Address("127.0.0.1", free_ports(1)[0])], timeout=1)
    with pytest.raises(StoreUnavailable):
        await store.get("key")
    await store.close()
    assert store.errors == 1
