"""Runs the pages of the manual that need a server. Their blocks are marked `py`, which `test_docs` skips."""

import re
from pathlib import Path


def run_page(name):
    text = (Path(__file__).parents[3] / "docs" / name).read_text()
    blocks = re.findall(r"^```py\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    assert blocks
    exec(compile("".join(blocks), name, "exec"), {"__name__": "__main__"})
