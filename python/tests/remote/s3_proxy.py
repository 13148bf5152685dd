"""A loopback proxy in front of an object store, which logs requests and lets a rule meddle with them."""

import contextlib
import dataclasses
import http.client
import http.server
import random
import socket
import threading
import time

import s3_server


@dataclasses.dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = dataclasses.field(default_factory=dict)


def refusal(status, code, detail=""):
    """An error in S3's format."""
    return Reply(status, f"<Error><Code>{code}</Code><Message>refused</Message>{detail}</Error>".encode())


@dataclasses.dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    upstream: int
    arrived: float = dataclasses.field(default_factory=time.monotonic)
    answered: float = float("inf")

    @property
    def is_commit(self):
        return self.method == "PUT" and self.path.endswith(".root")

    def forward(self):
        """The server's reply. The Host header stays the proxy's, as it is signed."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as server:
            server.request(self.method, self.path, self.body or None, self.headers)
            reply = server.getresponse()
            return Reply(
                reply.status, reply.read(), {name.lower(): text for name, text in reply.getheaders()}
            )


def delayed(seconds):
    """The rule that adds `seconds` to every request."""
    return lambda request: time.sleep(seconds) or request.forward()


def slow():
    """The rule of a distant store: 20 to 60 ms for a request, now and then a second, and 20 MB/s."""
    chance = random.Random(0)

    def rule(request):
        reply = request.forward()
        pause = 1 if chance.randrange(200) == 0 else chance.uniform(0.02, 0.06)
        time.sleep(pause + (len(request.body) + len(reply.body)) / 20e6)
        return reply

    return rule


def throttling():
    """The rule that turns all requests away for a minute from the 50th on, and otherwise one in ten."""
    chance, times = random.Random(0), []

    def rule(request):
        times.append(time.monotonic())
        if (len(times) >= 50 and times[-1] < times[49] + 60) or chance.randrange(10) == 0:
            return Reply(503) if request.method == "HEAD" else refusal(503, "SlowDown")
        return request.forward()

    return rule


class Proxy(http.server.ThreadingHTTPServer):
    """`rule` turns each request into a reply, or into None to hang up."""

    request_queue_size = 1024

    def __init__(self, upstream, rule=Request.forward, *, keeps_log=True, bytes_per_second=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.rule, self.log = upstream, rule, []
        self.keeps_log, self.bytes_per_second = keeps_log, bytes_per_second
        self.options = s3_server.options(self.server_port)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextlib.contextmanager
    def applying(self, rule=Request.forward):
        """Applies `rule` inside the block, and gives the list of that block's requests."""
        self.rule, self.log = rule, []
        try:
            yield self.log
        finally:
            self.rule, self.log = Request.forward, []


def round_trips(requests):
    """The most requests that each began after the one before was answered."""
    count, clock = 0, float("-inf")
    for request in sorted(requests, key=lambda request: request.answered):
        if request.arrived >= clock:
            count, clock = count + 1, request.answered
    return count


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with contextlib.suppress(ConnectionError):
            super().handle()

    def paced(self, body):
        """`body` whole, or in pieces at the speed of the line."""
        if self.server.bytes_per_second is None:
            yield body
            return
        for start in range(0, len(body), size := 1 << 16):
            time.sleep(size / self.server.bytes_per_second)
            yield body[start : start + size]

    def relay(self):
        headers = {name.lower(): text for name, text in self.headers.items()}
        size = int(headers.get("content-length", 0))
        body = b"".join(self.rfile.read(len(piece)) for piece in self.paced(range(size)))
        request = Request(self.command, self.path, headers, body, self.server.upstream)
        if self.server.keeps_log:
            self.server.log.append(request)
        reply = self.server.rule(request)
        request.answered = time.monotonic()
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        headers = {"content-length": str(len(reply.body))} | reply.headers
        for name in headers.keys() - {"connection", "transfer-encoding"}:
            self.send_header(name, headers[name])
        self.end_headers()
        for piece in self.paced(reply.body):
            self.wfile.write(piece)
        # A rule that shortens a body and keeps its stated length has cut the reply off.
        self.close_connection = self.command != "HEAD" and len(reply.body) < int(headers["content-length"])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
