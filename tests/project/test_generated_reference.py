import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_reference_pages_match_the_code(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate_reference.py", tmp_path], check=True)
    fresh = {page.name: page.read_text("utf-8") for page in tmp_path.iterdir()}
    pages = {page.name: page.read_text("utf-8") for page in (ROOT / "docs/reference").iterdir()}
    committed = {name: text for name, text in pages.items() if text.startswith("<!-- Made by `make docs`")}
    assert fresh
    assert fresh == committed, "run `make docs`"
