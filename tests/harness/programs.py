"""Real programs for tests, fetched once from conda-forge into the checkout's .tools folder."""

import asyncio
import fcntl
import functools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


def program(name, package=None):
    """The path of `name`, from the conda-forge `package` (by default its namesake).

    Skips the test if it cannot be had.
    """
    package = package or name
    if failure := _install(package):
        if on_path := shutil.which(name):
            return Path(on_path)
        pytest.skip(f"Cannot fetch {package} from conda-forge ({failure}). Put `{name}` on PATH.")
    return TOOLS / package / "bin" / name


@functools.cache
def _install(package):
    """Returns why it failed, or None."""
    TOOLS.mkdir(exist_ok=True)
    finished = TOOLS / package / ".finished"
    with (TOOLS / f"{package}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            try:
                with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                    thread.submit(asyncio.run, _fetch(package)).result()
            except Exception as error:  # rattler's errors share no base class
                return f"{type(error).__name__}: {error}"
            finished.touch()
    return None


async def _fetch(package):
    import rattler

    cache = TOOLS / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, TOOLS / package, cache_dir=cache / "packages", show_progress=False)
