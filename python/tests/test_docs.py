"""The Python blocks of each page run, in order, as one script in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    if BLOCK.search(page.read_text())
]


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path):
    text, source = page.read_text(), ""
    for block in BLOCK.finditer(text):
        # Padded, so that a traceback has the page's line numbers.
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    (script := tmp_path / f"{page.stem}_page.py").write_text(source)
    (folder := tmp_path / "empty").mkdir()
    run(script, folder)


@pytest.mark.parametrize("name", ["driving_scenes.py", "train_on_images.py"])
def test_an_example_runs(name, tmp_path):
    run(ROOT / "examples" / name, tmp_path)
