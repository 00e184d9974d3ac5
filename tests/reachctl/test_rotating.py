import contextlib
import itertools
import shutil
import threading
import time
from collections import Counter

import pytest
from cryptography import x509

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for
from tests.system.robustness.no_model import without_a_model

WORK = [{"name": "work", "description": "Do it"}]
NO_RETRIES = {"retry_policy": {"max_attempts": 1}}  # which could hide a failure


def slowly(call):
    time.sleep(0.02)  # so that there is always a call on each link
    call.reply({})


@contextlib.contextmanager
def calling_each_other(*sidecars):
    """Half of the calls have an idempotency key, so they need the control plane too."""
    outcomes, done = Counter(), threading.Event()

    def keep_calling(number, keyed):
        for count in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            headers = {"Idempotency-Key": f"{number}-{count}"} if keyed else None
            reply = sidecars[number].send(headers, agent=f"agent{1 - number}", capability="work", payload={})
            outcomes["ok" if reply.is_success else reply.text] += 1

    with HttpAgent(slowly) as agent:
        for number, sidecar in enumerate(sidecars):
            sidecar.register(name=f"agent{number}", endpoint=agent.endpoint, capabilities=WORK)
        for number, sidecar in enumerate(sidecars):
            sidecar.wait_for_agent(f"agent{1 - number}")
        threads = [threading.Thread(target=keep_calling, args=a) for a in itertools.product((0, 1), (0, 1))]
        for thread in threads:
            thread.start()
        try:
            yield
            so_far = outcomes.total()
            wait_for(lambda: outcomes.total() > so_far + 20)
        finally:
            done.set()
            for thread in threads:
                thread.join()
    assert list(outcomes) == ["ok"], outcomes


def certificate_of(sidecar):
    return x509.load_pem_x509_certificate((sidecar.data / "certificate.pem").read_bytes())


@pytest.fixture
def empty_mesh(tmp_path):
    with Mesh(tmp_path) as mesh:
        yield mesh
        for server in mesh.sidecars + mesh.controls:
            assert "Traceback" not in server.log(), server.log()


def test_calls_outlive_the_certificates_and_the_token_that_they_began_with(empty_mesh, reachctl, tmp_path):
    control = empty_mesh.add_control("--certificate-lifetime", "8s", *without_a_model(tmp_path, **NO_RETRIES))
    admin = "--control", control.address, "--token-file", control.token_file
    token = tmp_path / "brief.token"
    first = empty_mesh.add_sidecar(namespace="shop")
    token.write_text(reachctl(*admin, "token", "create", "-n", "shop", "--expires", "7s").out)
    second = empty_mesh.add_sidecar("--token-file", token)
    with calling_each_other(first, second):
        ends = max(certificate_of(each).not_valid_after_utc.timestamp() for each in (first, second))
        wait_for(lambda: time.time() > ends + 1)
        assert certificate_of(second).not_valid_after_utc.timestamp() > ends + 1
    assert "has expired" in reachctl("--control", control.address, "--token-file", token, "agents").err
    assert second.log().count("Connected to the control plane") == 1


def test_the_root_is_replaced_under_load_by_replicas_that_see_it_in_turn(
    empty_mesh, etcd, reachctl, tmp_path
):
    mesh, mesh.etcd = empty_mesh, etcd.urls
    one, other = (mesh.add_control(*without_a_model(tmp_path, **NO_RETRIES)) for _ in range(2))
    near, far, napper, sleeper = (
        mesh.add_sidecar(namespace="shop", controls=[control]) for control in (one, other, one, one)
    )
    file, old_admin = one.data / "root.pem", shutil.copy(one.token_file, tmp_path / "old.token")
    old_root = certificate_of(near).issuer

    def ctl(*arguments, token=one.token_file, control=one):
        return reachctl("--control", control.address, "--token-file", token, *arguments)

    def waiting_for():
        return ctl("root", "status", "-o", "json").json()["waiting_for"]

    def step(name, *flags):
        """The first replica and its sidecar take the step while the others have not."""
        before = certificate_of(near), certificate_of(far)
        assert ctl("root", name, file, "--write", *flags).status == 0
        wait_for(lambda: certificate_of(near) != before[0])
        assert any(other.address in each for each in waiting_for())
        assert ctl("agents", control=other).status == 0
        if name == "add":
            assert "not safe yet" in ctl("root", "switch", file, "--wait", "0").err
        shutil.copy(file, other.data / "root.pem")
        wait_for(lambda: certificate_of(far) != before[1])

    napper.kill()
    sleeper.kill()
    with calling_each_other(near, far):
        step("add")
        wait_for(lambda: len(waiting_for()) == 2)  # the two that are down
        step("switch", "--force")
        assert ctl("agents", token=old_admin).status == 0
        wait_for(lambda: one.token_file.read_text() != old_admin.read_text())
        napper.start()
        wait_for(lambda: certificate_of(napper).issuer != old_root)
        [asleep] = wait_for(lambda: len(s := [w for w in waiting_for() if "token" not in w]) == 1 and s)
        ctl("sidecars", "revoke", asleep.split()[-1])
        assert "would stop working" in ctl("root", "drop", file).err
        step("drop", "--force")
    assert certificate_of(near).issuer == certificate_of(far).issuer != old_root
    assert "has dropped" in ctl("agents", token=old_admin).err
    sleeper.start()
    wait_for(lambda: "Restart the sidecar with a new token" in sleeper.log())
    other.kill()
    assert ctl("agents", control=other.start()).status == 0
    actions = {each.split()[0] for each in one.log().split("Audit: ")[1:]}
    assert actions >= {"root.add", "root.switch", "root.drop", "token.create", "sidecar.revoke"}


def test_a_step_out_of_order_or_on_a_wrong_file_changes_nothing(reachctl, mesh, control_flags, tmp_path):
    (junk := tmp_path / "junk.pem").write_text("not a key")
    assert "Give the control plane's root.pem" in reachctl(*control_flags, "root", "add", junk).err
    file = mesh.controls[0].data / "root.pem"
    before = file.read_bytes()
    assert "starts with `reachctl root add`" in reachctl(*control_flags, "root", "drop", file, "--write").err
    assert reachctl(*control_flags, "root", "add", file).out.count("BEGIN CERTIFICATE") == 2
    assert "KEY" not in reachctl("root", "certificates", file).out
    assert file.read_bytes() == before
