import os
import uuid

import pytest
import s3_proxy
import s3_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """An S3 server. The environment points to it too, so that no client looks elsewhere for keys."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        with s3_server.running(tmp_path_factory.mktemp("s3")) as server:
            for name, value in s3_server.environment(server.port).items():
                patch.setenv(name, value)
            yield server


@pytest.fixture
def url(server):
    """An unused place in the server's bucket."""
    return f"s3://{s3_server.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def proxy(server):
    with s3_proxy.Proxy(server.port) as proxy:
        yield proxy
