"""Transfers that take far longer than the timeout, and never stall."""

import io
import time

import gcs_server
import numpy as np
import pyarrow as pa
import pytest
from s3_proxy import Proxy, Request

import pilum


def test_only_a_transfer_that_stalls_times_out():
    film = np.random.default_rng(0).bytes(15 << 20)
    schema = pa.schema({"id": pa.int64(), "film": pa.large_binary()})
    with gcs_server.running() as server, Proxy(server.port, bytes_per_second=3 << 20) as line:
        options = server.options_at(line.server_port) | {"timeout": "1s", "retry_timeout": "0s"}
        table = pilum.write(schema, f"{server.root}/films", blobs="film", storage_options=options)
        table.append_blobs({"id": [1]}, "film", [io.BytesIO(film)])
        with table.open_blob("film", 0) as blob:
            assert blob.read(5 << 20) == film[: 5 << 20]
        with (
            line.applying(lambda request: time.sleep(3) or Request.forward(request)),
            pytest.raises(pilum.Io, match="stalled for 1s"),
        ):
            table.refresh()
