"""Reads the examples out of the pages."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CONTRIBUTING.md", "sdk/README.md", "examples/**/*.md", "docs/**/*.md")
    for path in ROOT.glob(pattern)
)


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```$", text_of(page), re.DOTALL | re.MULTILINE)


def steps(page):
    """What a reader runs, in order: each command of a shell block, and each Python block as a command."""
    for language, text in blocks(page):
        if language == "sh":
            yield from _commands(text)
        elif language == "python":
            serves = "node.start()" in text
            ready = 'print("It can be called.", flush=True)\n' * serves
            yield f"python - <<'END' {'&' * serves}\n{text}{ready}END"


def _commands(script):
    command = ""
    for line in script.splitlines():
        if command or line.partition("#")[0].strip():
            command += line + "\n"
            # Bash says where a command ends, but takes a last backslash for an end.
            parsed = subprocess.run(["bash", "-n"], input=command, text=True, capture_output=True)
            if not parsed.stderr and not line.endswith("\\"):
                yield command.strip()
                command = ""
    assert not command, f"This is not valid shell: {command}"
