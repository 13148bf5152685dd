"""Runs Ray where it can reach nothing but loopback, as its native code looks for outside addresses."""

import contextlib
import os
import socket
import tempfile
from pathlib import Path

from s3_proxy import Proxy, Reply


def isolated(*command):
    """`command`, in a network namespace of its own."""
    unshare = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-r", "-n"]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, command)]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextlib.contextmanager
def running(cpus):
    """A cluster of one node. Gives the folder of its logs."""
    assert is_isolated(), "start this through `isolated`"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        Proxy(upstream=None, rule=lambda _: Reply(200)) as reports,
    ):
        # Without this file, Ray asks cloud metadata servers where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{reports.server_port}/",
            PYTHONPATH=os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]),
        )
        import ray

        options = {"num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
        ray.init(address="local", num_cpus=cpus, object_store_memory=200 << 20, _temp_dir=home, **options)
        try:
            yield Path(home, "session_latest", "logs")
        finally:
            ray.shutdown()
