import subprocess
import sys
from pathlib import Path

import pytest
from ray_cluster import isolated


@pytest.mark.skipif(sys.platform != "linux", reason="Ray is kept in a network namespace")
def test_ray_scenarios(tmp_path):
    scenarios = Path(__file__).with_name("ray_scenarios.py")
    # Not captured, so that the last words of a driver which Ray ends are seen.
    command = isolated(sys.executable, "-m", "pytest", scenarios, "-qs", "--basetemp", tmp_path / "inner")
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900)
    assert done.returncode == 0, done.stdout
