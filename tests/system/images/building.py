"""Builds the Dockerfile's targets with buildah, on a base made of conda-forge's Python: no registry."""

import json
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.harness.programs import program

CHECKOUT = Path(__file__).resolve().parents[3]
PYTHON = re.search(r"ARG BASE=\S+python:([\d.]+)", (CHECKOUT / "Dockerfile").read_text())[1]

_BASE = "localhost/base"
_PROGRAMS = ("sh", "chown", "mkdir", "mv", "rm")
# What a manylinux wheel may expect of its system.
_LIBRARIES = ("libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "libresolv.so.2")
_LIBRARIES += ("librt.so.1", "libstdc++.so.6", "libutil.so.1", "libz.so.1")
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_MIRROR_VARIABLES = ("PIP_INDEX_URL", "HF_ENDPOINT")


class Image(NamedTuple):
    root: Path
    entrypoint: list[str]
    environment: dict[str, str]
    user: int
    megabytes: int  # what it adds to the base


def _output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


def _megabytes(folder):
    return int(_output("du", "--summarize", "--apparent-size", "--block-size=MB", folder).split("MB")[0])


class Builder:
    """Keeps its images under `folder`, apart from the machine's own."""

    def __init__(self, folder):
        if not shutil.which("buildah") or os.geteuid():
            pytest.skip("Install buildah, and run as root.")
        self._folder = folder
        self._storage = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver=overlay"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._buildah("rm", "--all")
        self._buildah("rmi", "--all", "--force")
        subprocess.run(["umount", self._folder / "store" / "overlay"], capture_output=True)

    def make_base(self):
        python = program("python3", f"python={PYTHON}").parents[1]
        container = self._buildah("from", "scratch")
        root = Path(self._buildah("mount", container))
        root.chmod(0o755)
        shutil.copytree(python, root / "usr/local", symlinks=True)
        programs = [Path("/bin", name) for name in _PROGRAMS]
        known = dict(re.findall(r"(\S+) \(.*(?:64).*\) => (\S+)", _output("/sbin/ldconfig", "-p")))
        linked = re.findall(r"(/\S+) \(0x", _output("ldd", *programs))
        files = {path: path for path in map(str, [*programs, *linked, *(known[name] for name in _LIBRARIES)])}
        files[_CERTIFICATES] = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        for inside, source in files.items():
            (root / inside[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / inside[1:])
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        self._base_megabytes = _megabytes(root)
        variables = [f"{name}={_CERTIFICATES}" for name in ("SSL_CERT_FILE", "PIP_CERT")]
        variables += ["PATH=/usr/local/bin:/bin", "PIP_DEFAULT_TIMEOUT=120"]
        self._buildah("config", *(f"--env={variable}" for variable in variables), container)
        self._buildah("commit", "--rm", container, _BASE)

    def build(self, target, **arguments):
        arguments |= {name: os.environ[name] for name in _MIRROR_VARIABLES if name in os.environ}
        tag = f"localhost/agent-reach/{target}"
        self._buildah(
            *("build", "--isolation=chroot", "--pull-never", f"--target={target}", f"--tag={tag}"),
            *(f"--build-arg={name}={value}" for name, value in (arguments | {"BASE": _BASE}).items()),
            CHECKOUT,
        )
        config = json.loads(self._buildah("inspect", "--type=image", tag))["OCIv1"]["config"]
        root = Path(self._buildah("mount", self._buildah("from", "--pull-never", tag)))
        return Image(
            root,
            config["Entrypoint"],
            dict(variable.split("=", 1) for variable in config["Env"]),
            int(config["User"].partition(":")[0]),
            _megabytes(root) - self._base_megabytes,
        )

    def _buildah(self, *arguments):
        return _output("buildah", *self._storage, *arguments)
