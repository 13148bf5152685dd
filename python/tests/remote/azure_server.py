"""Starts Azurite, Microsoft's emulator of Blob Storage, on loopback. `azurite-blob` must be on the PATH."""

import base64
import contextlib
import hmac
import urllib.request
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from s3_server import free_ports, started

ACCOUNT, CONTAINER = "pilum", "tables"
KEY = base64.b64encode(b"key-of-the-tests" * 4).decode()


def signature(permissions="rwdlac"):
    """A shared access signature for the whole account."""
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    signed = "\n".join([ACCOUNT, *fields.values(), ""]).encode()
    fields["sig"] = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed, "sha256")).decode()
    return urlencode({name: value for name, value in fields.items() if value})


class Server:
    root, is_atomic = f"az://{CONTAINER}", True

    def __init__(self, port):
        self.port, self.options = port, self.options_at(port)

    @staticmethod
    def options_at(port):
        return {
            "azure_storage_endpoint": f"http://127.0.0.1:{port}/{ACCOUNT}",
            "azure_storage_account_name": ACCOUNT,
            "azure_storage_account_key": KEY,
        }

    def call(self, method, key="", body=None, **query):
        place = f"{self.options['azure_storage_endpoint']}/{CONTAINER}/{quote(key)}".rstrip("/")
        headers = {"x-ms-blob-type": "BlockBlob", "content-type": "application/octet-stream"}
        request = urllib.request.Request(
            f"{place}?{signature()}&{urlencode(query)}", body, headers, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.read()

    def keys(self, url):
        prefix = url.removeprefix(f"{self.root}/") + "/"
        listing = self.call("GET", restype="container", comp="list", prefix=prefix)
        return {name.text for name in ElementTree.fromstring(listing).iterfind("Blobs/Blob/Name")}

    def read(self, key):
        return self.call("GET", key)

    def write(self, key, body):
        self.call("PUT", key, bytes(body))


@contextlib.contextmanager
def running(folder):
    """A server with an empty container."""
    (port,) = free_ports(1)
    flags = ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
    server = Server(port)

    def has_container():
        with contextlib.suppress(OSError):
            server.call("PUT", restype="container")
            return True
        return False

    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
    with started(command, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}, folder, has_container):
        yield server
