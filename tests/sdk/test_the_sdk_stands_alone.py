import subprocess
import sys
import zipfile
from pathlib import Path

SDK = Path(__file__).parents[2] / "sdk"

IMPORT_ALL = """
import pkgutil, sys
import typing_extensions  # msgspec takes it where it is installed
before = set(sys.modules)
import agent_reach
assert "asyncio" not in sys.modules and "msgspec" not in sys.modules, "the root package is not light"
del agent_reach.__path__[1:]
for module in pkgutil.walk_packages(agent_reach.__path__, "agent_reach."):
    if module.name in ("agent_reach.queues.amqp", "agent_reach.queues.nats"):  # each needs its extra
        continue
    assert __import__(module.name, fromlist="_").__file__.startswith(sys.argv[1])
loaded = {name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names
print(*sorted(name for name in loaded if not name.startswith(("_", "cython"))))
"""


def test_the_wheel_built_from_the_sdist_needs_only_its_declared_dependencies(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "-n", "-o", tmp_path, SDK], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("agent_reach_sdk-*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        assert {"py.typed", "LICENSE"} <= {Path(name).name for name in wheel.namelist()}
    imported = subprocess.check_output([sys.executable, "-c", IMPORT_ALL, tmp_path], cwd=tmp_path, text=True)
    assert imported.split() == ["agent_reach", "httptools", "msgspec", "uvloop"]
