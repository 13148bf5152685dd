"""The tests here run on S3. scripts/test-stores runs those of `test_store_tables.py` elsewhere too:

PILUM_STORE is `s3`, `gcs` or `azure`, and PILUM_PROXY puts a `slow` or `throttling` proxy before it.
"""

import contextlib
import os
import uuid

import azure_server
import gcs_server
import pytest
import s3_proxy
import s3_server

STORES = {"s3": s3_server, "gcs": gcs_server, "azure": azure_server}
RULES = {"slow": s3_proxy.slow, "throttling": s3_proxy.throttling}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """An object store. The environment points to it too, so that no client looks elsewhere for keys."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        store = STORES[os.environ.get("PILUM_STORE", "s3")]
        server = stack.enter_context(store.running(tmp_path_factory.mktemp("store")))
        port = server.port
        if rule := os.environ.get("PILUM_PROXY"):
            port = stack.enter_context(s3_proxy.Proxy(port, RULES[rule](), keeps_log=False)).server_port
        for name, value in server.options_at(port).items():
            patch.setenv(name.upper(), value)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.fixture
def url(server):
    """An unused place in the server's bucket."""
    return f"{server.root}/{uuid.uuid4().hex}"


@pytest.fixture
def proxy(server):
    with s3_proxy.Proxy(server.port) as proxy:
        proxy.options = server.options_at(proxy.server_port)
        yield proxy
