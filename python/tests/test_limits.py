"""Input past each limit in docs/limits.md is refused by name, under caps on memory and time."""

import subprocess
import sys

import pytest

SET_UP = """
import functools, resource, sys
import numpy as np, pyarrow as pa, pilum
from pilum import col

table = pilum.write({"id": [1], "vector": np.ones((1, 4), np.float32)}, "table")
def nested(depth):
    return functools.reduce(lambda inner, _: pa.list_(inner), range(depth), pa.int8())
def alternating(depth):
    return functools.reduce(lambda inner, at: ~(inner & (col("id") == at)), range(depth), col("id") == 0)
def huge_row():
    size = (2 << 30) + 1
    offsets = pa.array([0, size]).buffers()[1]
    # Zeros that are never written to take no memory.
    zeros = pa.py_buffer(np.zeros(size, np.uint8))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, zeros])

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    eval(sys.argv[1])
except pilum.InvalidInput as error:
    print(str(error)[:2000])
assert pilum.open("table").version == 1 and not pilum.exists("new")
status = open("/proc/self/status").read()
assert int(status.split("VmHWM:")[1].split()[0]) < 1 << 20, "it took more than 1 GiB"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("call", "limit"),
    [
        ("pilum.write(pa.schema({'deep': nested(65)}), 'new')", "64"),
        ("pilum.write(pa.schema({'deep': nested(3000)}), 'new')", "64"),
        ("pilum.write(pa.schema({str(at): pa.int8() for at in range(100_001)}), 'new')", "100000"),
        ("pilum.write({'row': huge_row()}, 'new')", "2 GiB"),
        ("table.search('vector', np.ones(10_000_000, np.float32))", "65536|have 4"),
        ("pilum.write({'v': np.ones((2, 65_537), np.float32)}, 'wide').create_index('v', 'ivf_pq')", "65536"),
        ("table.count(alternating(100_000))", "256"),
        ("table.count('NOT (id = 5 AND ' * 100_000 + 'id = 1' + ')' * 100_000)", "256"),
        ("table.tag('x' * 10_000_000)", "1024"),
        ("pilum.Catalog('catalog').create('x' * 256, {'id': [1]})", "255"),
    ],
)
def test_input_past_a_limit_is_refused(call, limit, tmp_path):
    done = subprocess.run([sys.executable, "-c", SET_UP, call], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert any(words in done.stdout for words in limit.split("|")), done.stdout
