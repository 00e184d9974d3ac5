"""Stands in for the Docker engine: runs what `docker-compose config` prints, on the harness's hosts."""

import graphlib
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.harness.programs import program
from tests.harness.waiting import wait_for
from tests.system.images.building import CHECKOUT


def read_compose(**variables):
    command = [program("docker-compose"), "--profile=tools", "config", "--format=json"]
    done = subprocess.run(command, cwd=CHECKOUT, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


class Stack:
    """`desk` is the machine that Docker runs on. `stand_ins` gives others' images an entry point."""

    def __init__(self, network, images, stand_ins, more_mounts):
        self._network, self._images = network, images
        self._stand_ins, self._more_mounts = stand_ins, more_mounts
        self.desk = network.add_host("desk")
        self.services = read_compose(DOCKER_BRIDGE_ADDRESS=self.desk.address)["services"]
        self.processes = {}
        own = {name: service for name, service in self.services.items() if "networks" in service}
        self.hosts = {name: network.add_host(name) for name in own}
        for source, target in itertools.permutations(own, 2):
            if not own[source]["networks"].keys() & own[target]["networks"].keys():
                network.block(self.hosts[source], self.hosts[target])
        for name, service in self.services.items():
            if name not in own:
                self.hosts[name] = self.hosts[service["network_mode"].removeprefix("service:")]
            for port in service.get("ports", ()):
                self._publish(port, self.hosts[name])

    def up(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in graphlib.TopologicalSorter(needs).static_order():
            service = self.services[name]
            if "profiles" in service or not ("build" in service or name in self._stand_ins):
                continue
            for other, need in needs[name].items():
                self._wait(other, need["condition"])
            self.processes[name] = self.hosts[name].start(self._command(name), **self._container(name))

    def down(self):
        """Stops each service before those that it depends on, and returns their exit statuses."""
        statuses = {}
        for name, process in reversed(self.processes.items()):
            # No init runs here to pass SIGTERM on, and a first process with no handler never gets it.
            process.kill() if self.services[name].get("init") else process.terminate()
            statuses[name] = process.wait(30)
        return statuses

    def run(self, name, *arguments):
        return self.hosts[name].run([*self._command(name), *arguments], **self._container(name))

    def volume(self, name):
        return self._network.folder / f"volume-{name}"

    def _wait(self, name, condition):
        process = self.processes[name]

        def is_healthy():
            assert process.poll() is None, process.log()
            check = self.services[name]["healthcheck"]["test"][1:]
            return self.hosts[name].run(check, **self._container(name)).returncode == 0

        if condition == "service_completed_successfully":
            assert process.wait(90) == 0, process.log()
        elif condition == "service_healthy":
            wait_for(is_healthy, 90, name)

    def _image(self, name):
        return self._images[build["target"]] if (build := self.services[name].get("build")) else None

    def _command(self, name):
        service, image = self.services[name], self._image(name)
        entrypoint = service["entrypoint"] or (
            image.entrypoint if image else self._stand_ins[name]["entrypoint"]
        )
        return [*entrypoint, *(service["command"] or ())]

    def _container(self, name):
        service, image = self.services[name], self._image(name)
        mounts, read_only = {}, dict(self._more_mounts.get(name, {}))
        for path in service["tmpfs"]:
            mounts[path] = Path(tempfile.mkdtemp(dir=self._network.folder))
            mounts[path].chmod(0o1777)
        for volume in service.get("volumes", ()):
            source = volume["source"]
            if volume["type"] == "volume":
                source = self._make_volume(source, image.root / volume["target"][1:] if image else None)
            (read_only if volume.get("read_only") else mounts)[volume["target"]] = source
        variables = image.environment if image else self._stand_ins[name].get("environment", {})
        return {
            "environment": variables | service.get("environment", {}),
            "mounts": mounts,
            "read_only": read_only,
            **({"root": image.root, "user": image.user} if image else {}),
        }

    def _make_volume(self, name, covered):
        """As in Docker, it belongs to root, unless the first image to use it has a folder there."""
        folder = self.volume(name)
        if not folder.exists():
            folder.mkdir(mode=0o755)
            if covered and covered.exists():
                os.chown(folder, covered.stat().st_uid, covered.stat().st_gid)
        return folder

    def _publish(self, port, host):
        target = f"{host.address}:{port['target']}"
        switch = Path("/proc/sys/net/ipv4/conf/eth0/route_localnet")
        self.desk.call(lambda: switch.write_text("1"))
        self.desk.namespace.nft(f"""
            table ip published {{
                chain leaving {{
                    type nat hook output priority -100
                    ip daddr {port["host_ip"]} tcp dport {port["published"]} dnat to {target}
                }}
                chain left {{ type nat hook postrouting priority 100; oifname eth0 masquerade; }}
            }}""")
