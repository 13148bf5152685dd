"""Starts an S3 server on loopback: SeaweedFS where `weed` is on the PATH, else moto."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

BUCKET = "tables"
KEY_ID, SECRET = "AKIAPILUMLOOPBACK001", "c2VjcmV0LW9mLXRoZS10ZXN0cw"
# moto looks for a key and then writes it, so two racing writers can both win.
IS_ATOMIC = shutil.which("weed") is not None


def options(port):
    """The storage options for a server or a proxy on `port`."""
    return {
        "aws_endpoint": f"http://127.0.0.1:{port}",
        "aws_region": "us-east-1",
        "aws_access_key_id": KEY_ID,
        "aws_secret_access_key": SECRET,
    }


def environment(port):
    """`options`, as environment variables."""
    variables = {name.upper(): value for name, value in options(port).items()}
    return variables | {"AWS_EC2_METADATA_DISABLED": "true"}


class Server:
    root, is_atomic, options_at = f"s3://{BUCKET}", IS_ATOMIC, staticmethod(options)

    def __init__(self, port):
        self.port, self.options = port, options(port)
        self.client = boto3.client(
            "s3",
            endpoint_url=self.options["aws_endpoint"],
            region_name=self.options["aws_region"],
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}),
        )

    def keys(self, url):
        """Every key under an `s3://` URL of the bucket."""
        prefix = url.removeprefix(f"s3://{BUCKET}/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        found = (entry["Key"] for page in pages for entry in page.get("Contents", []))
        # SeaweedFS keeps folders, and lists the empty ones.
        return {key for key in found if not key.endswith("/")}

    def read(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def write(self, key, body):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=body)

    def _is_ready(self):
        with contextlib.suppress(BotoCoreError, ClientError):
            with contextlib.suppress(ClientError):
                self.client.create_bucket(Bucket=BUCKET)
            # SeaweedFS answers before it can write, and its first conditional write is slow.
            self.client.put_object(Bucket=BUCKET, Key=f"ready-{time.time()}", Body=b"1", IfNoneMatch="*")
            return True
        return False


@contextlib.contextmanager
def running(folder):
    """A server with an empty bucket, which keeps its files in `folder`."""
    port, *spare = free_ports(8)
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    command = _seaweed(folder, port, spare) if IS_ATOMIC else moto
    server = Server(port)
    with started(command, environment(port), folder, server._is_ready):
        yield server


@contextlib.contextmanager
def started(command, variables, folder, is_ready):
    """Runs a server's process in `folder`, from when it `is_ready`."""
    with open(f"{folder}/server.log", "wb") as log:
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log, cwd=folder)
    try:
        deadline = time.monotonic() + 120
        while not is_ready():
            assert process.poll() is None and time.monotonic() < deadline, f"see {folder}/server.log"
            time.sleep(0.2)
        yield
    finally:
        process.kill()
        process.wait()


def _seaweed(folder, port, spare):
    listeners = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    return [
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
        *("-s3", f"-s3.port={port}", "-s3.port.iceberg=0"),
        *(f"-{name}={number}" for name, number in zip([*listeners, "s3.port.grpc"], spare, strict=True)),
    ]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]
