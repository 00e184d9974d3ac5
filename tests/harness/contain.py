"""The first process of a `Host.start`: builds a read-only root in its private mount namespace, and runs
the command in it. The machine's own files get no new mount point and no new mode."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_MACHINE_FOLDERS = ("usr", "etc", "bin", "sbin", "lib", "lib64")


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def bind(source, root, path, mode):
    target = root / path.lstrip("/")
    if target.is_symlink():
        target.unlink()
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.mkdir() if Path(source).is_dir() else target.touch()
    mount("--bind", "-o", mode, source, target)


def overlay(source, target, scratch):
    """Shows `source` at `target`. New mount points in it land in `scratch`."""
    upper, work = scratch / "upper", scratch / "work"
    for folder in (upper, work, target):
        folder.mkdir(parents=True, exist_ok=True)
    mount("-t", "overlay", "-o", f"lowerdir={source},upperdir={upper},workdir={work}", "overlay", target)


def build_root(container):
    scratch = Path(container["scratch"])
    scratch.mkdir()
    mount("-t", "tmpfs", "tmpfs", scratch)
    root, mounts = scratch / "root", []
    if container["root"]:
        overlay(container["root"], root, scratch / "image")
        sealed = [root]
    else:
        root.mkdir()
        mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", root)
        sealed = [root]
        for name in _MACHINE_FOLDERS:
            if Path("/", name).is_symlink():
                (root / name).symlink_to(os.readlink(f"/{name}"))
            elif Path("/", name).exists():
                overlay(f"/{name}", root / name, scratch / name)
                sealed.append(root / name)
        # Python and the checkout may lie under a home folder that `user` cannot enter, or under another
        # mount, such as /tmp.
        for folder in sorted({sys.base_prefix, sys.prefix, str(Path(__file__).resolve().parents[2])}):
            if not folder.startswith("/usr") or not (root / folder[1:]).exists():
                mounts.append((folder, folder, "ro"))
    for name in ("null", "zero", "random", "urandom"):
        bind(f"/dev/{name}", root, f"/dev/{name}", "rw")
    bind("/sys", root, "/sys", "ro")
    (root / "proc").mkdir(exist_ok=True)
    mount("-t", "proc", "proc", root / "proc")
    mounts += [(path, source, "rw") for path, source in container["mounts"].items()]
    mounts += [(path, source, "ro") for path, source in container["read_only"].items()]
    for path, source, mode in sorted(mounts):
        bind(source, root, path, mode)
    for folder in sealed:
        mount("-o", "remount,bind,ro", folder)
    return root


def main():
    container = json.loads(Path(sys.argv[1]).read_text())
    os.umask(0o022)
    socket.sethostname(container["hostname"][:63])
    root = build_root(container)
    libc = ctypes.CDLL(None)
    command, environment = container["command"], container["environment"]
    os.get_exec_path(environment)  # imports a module, which the new root may not have
    os.chroot(root)
    os.chdir("/")
    os.setgroups([])
    os.setgid(container["user"])
    os.setuid(container["user"])
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # changing the user cleared it
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)


if __name__ == "__main__":
    main()
