"""Talking to a real gateway."""

import http.client
import http.server
import json
import threading
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import wait_for

from boxcar.client.address import Address

from tests.support.scenes import SQUARES, scene

MARKUP = ("<img src=x onerror=alert(1)>", "green", "it's $(blue)")


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def refused(self, status):
        assert self.status == status, self.body
        return self.json["error"]


class Gateway:
    def __init__(self, served):
        self.served, self.url, self.headers = served, served.gateway_url, {}
        self.address = Address.parse(self.url)

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.address.port, timeout=30))

    def call(self, method, path, body=None, headers=None):
        with self.connect() as connection:
            content = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request(method, path, content, self.headers | (headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def get(self, path, **headers):
        return self.call("GET", path, None, headers)

    def status(self, stream):
        return self.get(f"/streams/{stream}").json["status"]

    def process(self):
        (found,) = [p for p in self.served.descendants() if "boxcar.gateway" in p.cmdline()]
        return found

    @contextmanager
    def events(self, query=""):
        with self.connect() as connection:
            connection.request("GET", f"/events{query}", headers=self.headers)
            lines = connection.getresponse()
            yield (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))

    @contextmanager
    def stream(self, name, **settings):
        assert self.call("PUT", f"/streams/{name}", settings).status == 201
        try:
            yield
        finally:
            assert self.call("DELETE", f"/streams/{name}").status == 204


@contextmanager
def gateway_on(repository, *flags, **options):
    with Served("--repository", repository, "--gateway-port=0", *flags, **options) as served:
        yield Gateway(served)


def write_video(path, frames=20, scale=1):
    """The usual scene."""
    return write_pictures(path, [scene().resize((256 * scale, 256 * scale), 0)] * frames)


def write_visits(path):
    """The red square is away for the second of three seconds. The blue one stays."""
    return write_pictures(path, [scene()] * 10 + [scene(squares=SQUARES[1:])] * 10 + [scene()] * 10)


def write_pictures(path, pictures):
    """In H.264 as a camera sends it."""
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"profile": "baseline", "g": "5"})
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode(None))
    return path


def assert_lists(objects, expected, pixels=0.01, score=0.01):
    assert [each["label"] for each in objects] == [name for name, _, _ in expected]
    for each, (_, level, box) in zip(objects, expected, strict=True):
        assert abs(each["score"] - level) <= score
        np.testing.assert_allclose(each["box"], box, atol=pixels)


@contextmanager
def serving(repository, folder, streams, *flags, **options):
    (folder / "streams.yaml").write_text(json.dumps({"streams": streams}, indent=1))
    with gateway_on(repository, f"--streams={folder}/streams.yaml", *flags, **options) as gateway:
        yield gateway


def wait_for_more(gateway, stream, frames=3):
    before = gateway.status(stream)["published"]
    wait_for(lambda: gateway.status(stream)["published"] >= before + frames)


@contextmanager
def http_source(answer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            try:
                answer(self)
            except ConnectionError:
                return

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
