"""`boxcar probe --compare` sends each key only to the server that it was given for."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.in_process import error_line, run

METADATA = {"version": "1", "inputs": [{"name": "x", "datatype": "FP32", "shape": [1]}]}
KEY, OTHER_KEY = "--header=Authorization: Bearer a", "--other-header=Authorization: Bearer b"


@contextmanager
def recording_server():
    """Yields the URL of a stand-in for Triton, and the keys of the requests that it gets."""
    keys = set()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            keys.add(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            is_known = self.path in ("/v2", "/v2/models/m", "/v2/models/m/infer")
            body = json.dumps(METADATA if is_known else {"error": "Not Found"}).encode()
            self.send_response_only(200 if is_known else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", keys
        finally:
            server.shutdown()


def keys_sent(*arguments):
    """The keys that two servers get. The arguments name them as {one} and {two}."""
    with recording_server() as (one, first), recording_server() as (two, second):
        flags = [each.format(one=one, two=two) for each in arguments]
        done = run("probe", "--model=m", "--seconds=0.01", "--compare", *flags)
    assert done.returncode == 0, done.stderr
    return first, second


@pytest.mark.parametrize(
    ("arguments", "first", "second"),
    [
        (("{one}", "{two}", KEY), {"Bearer a"}, {None}),
        (("{one}", "{two}", KEY, OTHER_KEY), {"Bearer a"}, {"Bearer b"}),
        (("{one}", "{two}", OTHER_KEY), {None}, {"Bearer b"}),
        (("{one}", "m", "--url={two}", KEY), {None}, {"Bearer a"}),
        (("{one}", "{two}", "--url={two}", KEY, OTHER_KEY), {"Bearer b"}, {"Bearer a"}),
        (("m", "{one}/v2/models/m", "--url={one}", KEY, OTHER_KEY), {"Bearer a"}, set()),
    ],
)
def test_each_server_gets_only_its_own_key(arguments, first, second):
    assert keys_sent(*arguments) == (first, second)


@pytest.mark.parametrize("flags", [[], ["--other-header= "]])
def test_the_inference_key_goes_to_one_server(flags, monkeypatch):
    monkeypatch.setenv("BOXCAR_INFERENCE_KEY", "a")
    assert keys_sent("{one}", "{two}", *flags) == ({"Bearer a"}, {None})


def test_the_other_header_needs_a_comparison():
    with recording_server() as (url, _):
        assert "needs --compare" in error_line(run("probe", f"--url={url}", OTHER_KEY), 2)
