"""The examples run, and so do the Python blocks of each page: in order, as one script in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from optional_builds import need_datafusion

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    if BLOCK.search(page.read_text())
]


def run(script, folder):
    if "pilum.datafusion" in script.read_text():
        need_datafusion()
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


@pytest.mark.parametrize(
    "name", ["driving_scenes.py", "near_duplicates.py", "semantic_search.py", "train_on_images.py"]
)
def test_an_example_runs(name, tmp_path):
    run(ROOT / "examples" / name, tmp_path)


def test_the_service_answers_its_own_questions(build):
    done = subprocess.run([build / "examples" / "service"], capture_output=True, text=True, check=True)
    assert [line.split("\t")[0] for line in done.stdout.splitlines()[1:]] == ["7", "42", "41", "43"]


def test_the_quickstart_runs_on_a_file(build, scenes, tmp_path):
    with pa.ipc.new_file(path := tmp_path / "scenes.arrow", scenes.schema) as file:
        file.write_table(scenes)
    done = subprocess.run(
        [build / "examples" / "quickstart", path], capture_output=True, text=True, check=True
    )
    assert "3000 rows of 5 columns" in done.stdout
    assert "recall" in done.stdout
