"""A mesh with a console, and visitors to it."""

import subprocess

import httpx

from agent_reach.v1.admin_pb2 import CreateTokenRequest
from tests.harness.mesh import BIN, clean_environment
from tests.harness.word_matching import matching_by_words


def add_console(mesh, *flags):
    control = mesh.add_control("--http", "127.0.0.1:0", *flags, environment=matching_by_words(mesh.folder))
    control.url = control.addresses["http"]
    return control


def token_for(control, namespace, *, read_only):
    return control.admin("CreateToken", CreateTokenRequest(namespace=namespace, read_only=read_only))


def reachctl(control, *words, **variables):
    command = [BIN / "reachctl", "--control", control.address, "--token-file", control.token_file, *words]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment(**variables))


def sign_in(control, **credential):
    return httpx.post(f"{control.url}/api/session", json=credential, trust_env=False, timeout=60)


def visitor(control, token=None):
    session = sign_in(control, token=token or control.token_file.read_text()).json()["session"]
    headers = {"authorization": f"Bearer {session}"}
    return httpx.Client(base_url=control.url, headers=headers, trust_env=False, timeout=60)
