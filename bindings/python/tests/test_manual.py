import re
import subprocess
import sys
from pathlib import Path

import pytest

from folders import Folder
from support import run_examples

ROOT = Path(__file__).parents[3]
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "bindings/*/README.md", "examples/*/README.md")
    for page in ROOT.glob(pattern)
]


@pytest.mark.parametrize(
    "page", ["python.md", "checkpoints.md", "e8p.md", "fusion.md", "formats.md", "precision.md"]
)
def test_the_manuals_examples_run(page, tmp_path):
    run_examples(page, FOLDER=Folder(tmp_path).awq().save())


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert PAGES
    assert not broken


def test_the_tables_of_speed_follow_from_the_results():
    subprocess.run([sys.executable, ROOT / "bench/tables.py", "--check"], check=True)
