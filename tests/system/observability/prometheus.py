"""Debian's Prometheus and promtool (conda-forge has no promtool), and the files that the project ships."""

import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.harness.etcd import free_ports
from tests.harness.waiting import wait_for

CHART = Path(__file__).resolve().parents[3] / "deploy/helm/agent-reach"
RULES, DASHBOARD = CHART / "files/rules.yaml", CHART / "files/dashboard.json"


def installed(name):
    return shutil.which(name) or pytest.skip(f"Put `{name}` on PATH: `apt-get install prometheus`.")


class Prometheus:
    """Scrapes the `targets`, which are URLs on loopback, every second."""

    def __init__(self, folder, targets):
        addresses = [target.removeprefix("http://") for target in targets]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "reach", "static_configs": [{"targets": addresses}]}],
        }
        (file := folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        address, self._log = f"127.0.0.1:{free_ports(1)[0]}", folder / "prometheus.log"
        flags = (
            f"--config.file={file}",
            f"--storage.tsdb.path={folder}/tsdb",
            f"--web.listen-address={address}",
        )
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([installed("prometheus"), *flags], stdout=log, stderr=log)
        self._http = httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def wait_ready(self):
        wait_for(self._is_ready, 60, "Prometheus")

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text()
        try:
            return self._http.get("/-/ready").is_success
        except httpx.TransportError:
            return False

    def values(self, query, label="agent"):
        """The answer's numbers, by one label. NaN is no answer."""
        reply = self._http.get("/api/v1/query", params={"query": query})
        assert reply.is_success, f"{query}: {reply.text}"
        found = (one for one in reply.json()["data"]["result"] if one["value"][1] != "NaN")
        return {one["metric"].get(label, ""): float(one["value"][1]) for one in found}
