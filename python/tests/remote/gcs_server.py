"""A stand-in for Google Cloud Storage, on loopback and in memory.

Google has no emulator. This follows its documentation for the parts that pilum uses: the XML API's objects,
listings, uploads in parts and `x-goog-if-generation-match`, and the JSON API's batches of deletes.
"""

import contextlib
import dataclasses
import email.utils
import itertools
import re
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from s3_proxy import Proxy, Reply, refusal

BUCKET, TOKEN = "tables", "ya29.token-of-the-tests"


@dataclasses.dataclass
class Object:
    body: bytes
    generation: int
    time: float = dataclasses.field(default_factory=time.time)

    def headers(self):
        return {
            "etag": f'"{self.generation}"',
            "x-goog-generation": str(self.generation),
            "last-modified": email.utils.formatdate(self.time, usegmt=True),
        }


def xml(root, *children):
    return Reply(200, f"<{root}>{''.join(children)}</{root}>".encode())


class Server:
    root, is_atomic = f"gs://{BUCKET}", True

    def __init__(self):
        self.objects, self.uploads, self.tokens = {}, {}, {TOKEN}
        self._numbers, self._lock = itertools.count(1), threading.Lock()

    @staticmethod
    def options_at(port):
        return {"google_base_url": f"http://127.0.0.1:{port}", "google_bearer_token": TOKEN}

    def keys(self, url):
        return {key for key in list(self.objects) if key.startswith(url.removeprefix(f"{self.root}/") + "/")}

    def read(self, key):
        return self.objects[key].body

    def write(self, key, body):
        self.objects[key] = Object(bytes(body), next(self._numbers))

    def answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        bucket, _, key = unquote(url.path)[1:].partition("/")
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return refusal(401, "AuthenticationRequired")
        with self._lock:
            if url.path == "/batch/storage/v1":
                return self._delete_batch(request.body.decode())
            if bucket != BUCKET:
                return refusal(404, "NoSuchBucket")
            if not key:
                return self._list(query)
            if "uploads" in query or "uploadId" in query:
                return self._upload(request, key, query)
            if request.method == "PUT":
                if request.headers.get("x-goog-if-generation-match") == "0" and key in self.objects:
                    return refusal(412, "PreconditionFailed")
                self.write(key, request.body)
                return Reply(200, headers=self.objects[key].headers())
            found = self.objects.get(key)
            if found is None or int(query.get("generation", found.generation)) != found.generation:
                return Reply(404) if request.method == "HEAD" else refusal(404, "NoSuchKey")
            if request.method == "DELETE":
                del self.objects[key]
                return Reply(204)
        return self._get(request, found)

    @staticmethod
    def _get(request, found):
        size = len(found.body)
        if request.method == "HEAD":
            return Reply(200, headers=found.headers() | {"content-length": str(size)})
        if "range" not in request.headers:
            return Reply(200, found.body, found.headers())
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        if first >= size:
            return refusal(416, "InvalidRange")
        stated = {"content-range": f"bytes {first}-{min(last, size - 1)}/{size}"}
        return Reply(206, found.body[first : last + 1], found.headers() | stated)

    def _list(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for key, found in self.objects.items():
            if not key.startswith(prefix):
                continue
            name, slash, _ = key[len(prefix) :].partition("/")
            if slash and "delimiter" in query:
                folder = f"{prefix}{name}/"
                entries[folder] = f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
            else:
                modified = datetime.fromtimestamp(found.time, UTC).isoformat(timespec="milliseconds")
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(found.body)}</Size>"
                    f"<LastModified>{modified}</LastModified></Contents>"
                )
        after = bytes.fromhex(query.get("continuation-token", "")).decode()
        names = sorted(name for name in entries if name > after)
        page = names[: min(1000, int(query.get("max-keys", 1000)))]
        more = page != names and f"<NextContinuationToken>{page[-1].encode().hex()}</NextContinuationToken>"
        return xml("ListBucketResult", more or "", *map(entries.get, page))

    def _upload(self, request, key, query):
        if "uploads" in query:
            self.uploads[upload := str(next(self._numbers))] = {}
            return xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        if (parts := self.uploads.get(query["uploadId"])) is None:
            return refusal(404, "NoSuchUpload")
        if request.method == "PUT":
            parts[int(query["partNumber"])] = request.body
            return Reply(200, headers={"etag": f'"{query["partNumber"]}"'})
        del self.uploads[query["uploadId"]]
        if request.method == "DELETE":
            return Reply(204)
        numbers = map(int, re.findall(rb"<PartNumber>(\d+)<", request.body))
        self.write(key, b"".join(parts[number] for number in numbers))
        return xml("CompleteMultipartUploadResult", '<ETag>"whole"</ETag>')

    def _delete_batch(self, body):
        calls = re.findall(r"(?is)content-id: <(.*?)>.*?DELETE /storage/v1/b/[^/]+/o/(\S+)", body)
        if len(calls) > 100:
            return refusal(400, "TooManyCalls")
        reply = ""
        for name, key in calls:
            status = "204 No Content" if self.objects.pop(unquote(key), None) else "404 Not Found"
            reply += f"--reply\r\nContent-Type: application/http\r\nContent-ID: <response-{name}>\r\n\r\n"
            reply += f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n\r\n"
        return Reply(
            200, f"{reply}--reply--\r\n".encode(), {"content-type": "multipart/mixed; boundary=reply"}
        )


@contextlib.contextmanager
def running(folder=None):
    """A server with an empty bucket."""
    server = Server()
    with Proxy(upstream=None, rule=server.answer, keeps_log=False) as listener:
        server.port, server.options = listener.server_port, server.options_at(listener.server_port)
        yield server
