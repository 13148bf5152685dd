"""A C program uses the shared library through its header."""

import subprocess
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).parents[2]


def test_a_c_program_scans_takes_searches_and_runs_tasks(build, write, tmp_path):
    vectors = pa.array([[row, 0] for row in range(1000)], pa.list_(pa.float32(), 2))
    notes = ["seven" if row == 7 else "other" for row in range(1000)]
    table = write({"id": range(1000), "vector": vectors, "note": notes})
    table.tag("first")
    table.branch("trial").delete("id < 10")
    table.create_index("id", "btree")
    program = tmp_path / "smoke"
    strict = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    linked = [f"-L{build}", "-lpilum_c", f"-Wl,-rpath,{build}"]
    subprocess.run(
        ["cc", *strict, f"-I{ROOT}/c/include", ROOT / "c/tests/smoke.c", *linked, "-o", program], check=True
    )
    done = subprocess.run([program, table.path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
