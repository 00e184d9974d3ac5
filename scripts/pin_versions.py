"""Usage: pin_versions.py REQUIREMENT... Writes constraints.txt from what pip would install today.

Run it on the oldest supported Python, whose choices the newer ones can also install.
"""

import json
import subprocess
import sys
from pathlib import Path


def main(requirements: list[str]) -> int:
    options = ["--quiet", "--dry-run", "--ignore-installed", "--report", "-"]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, *requirements], stdout=subprocess.PIPE
    )
    if pip.returncode:
        return pip.returncode
    packages = [item["metadata"] for item in json.loads(pip.stdout)["install"] if not item["is_direct"]]
    # A local version, such as +cpu, names one build, which other machines may not have.
    pins = {p["name"].lower().replace("_", "-"): p["version"].partition("+")[0] for p in packages}
    lines = ["# Written by `make constraints`.", *(f"{name}=={pins[name]}" for name in sorted(pins))]
    Path("constraints.txt").write_text("\n".join(lines) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
