import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    listed = subprocess.run(
        ["git", "ls-files", "*.md", ":!scripts"], cwd=ROOT, capture_output=True, text=True
    )
    links = [
        (page, *link)
        for page in (ROOT / name for name in listed.stdout.splitlines())
        for link in re.findall(r"]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    ]
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert links
    assert broken == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"]({page}" not in readme] == []
