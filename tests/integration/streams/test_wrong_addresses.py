"""What a stream says when its address is not a camera's."""

import http.server
import socket
import threading

import pytest
from benchmarks.fixtures.traffic import wait_for

from boxcar.core.errors import VideoError
from boxcar.vision.video.reader import open_video

from tests.support.scenes import encoded, scene

PAGE = b"<!doctype html><html><body><form><input type=password></form></body></html>\n"
BODIES = {
    "/index.html": PAGE,
    "/login": PAGE,
    "/login.jpg": PAGE,
    "/api": b'{"cameras": []}',
    "/notes.txt": b"Some words.\n" * 500,
    "/still.jpg": encoded(scene(), "JPEG"),
}
USE_THE_STREAM = "Use the address of the camera's video stream"


class Site(http.server.BaseHTTPRequestHandler):
    """A path that is a number is answered with that status."""

    def do_GET(self):
        body = BODIES.get(self.path, b"")
        self.send_response(200 if body else int(self.path[1:]))
        self.send_header("Location", "/login")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"admin:s3cret@127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_says(gateway, source, cause, fix):
    with gateway.stream("wrong", source=source):
        wait_for(lambda: gateway.status("wrong")["error"])
        in_status = gateway.status("wrong")["error"]
        assert gateway.get("/streams/wrong/picture").refused(502) == in_status
    assert cause in in_status and fix in in_status and "s3cret" not in in_status


@pytest.mark.parametrize(
    ("url", "cause", "fix"),
    [
        ("http://{}/index.html", "a web page", USE_THE_STREAM),
        ("http://{}/302", "a web page", USE_THE_STREAM),
        ("http://{}/api", "not a video", USE_THE_STREAM),
        ("http://{}/notes.txt", "it is text", USE_THE_STREAM),
        ("http://{}/401", "user name and password", "Put them before the host"),
        ("http://{}/403", "denies access", "Check the user name"),
        ("http://{}/404", "no video at that path", "Check the path"),
        ("http://{}/429", "refuses the request", "another viewer"),
        ("http://{}/500", "a fault of its own", "Check that it works"),
        ("https://{}/index.html", "the connection failed", "the one for this protocol"),
        ("rtsp://{}/main", "a web page", USE_THE_STREAM),
    ],
)
def test_a_web_server(url, cause, fix, gateway, site):
    assert_says(gateway, url.format(site), cause, fix)


@pytest.mark.parametrize(
    ("path", "cause"), [("still.jpg", "one picture"), ("login.jpg", "can be decoded")]
)
def test_the_address_of_a_still(path, cause, gateway, site):
    with gateway.stream("wrong", source=f"http://{site}/{path}"):
        wait_for(lambda: cause in (gateway.status("wrong")["error"] or ""))


def test_a_closed_port(gateway):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        source = f"rtsp://admin:s3cret@127.0.0.1:{closed.getsockname()[1]}/main"
        assert_says(gateway, source, "nothing listens on that port", "Check the host and the port")


def test_an_rtsp_path_that_is_not_there(gateway, rtsp):
    assert_says(gateway, rtsp.url("absent"), "no video at that path", "Check the path")


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("page.mp4", "file", "it is not a video"),
        ("page.mp4", "device", "it gives no video"),
        ("absent", "device", "there is no such device"),
    ],
)
def test_a_file_or_a_device(name, kind, cause, tmp_path):
    (tmp_path / "page.mp4").write_bytes(PAGE)
    with pytest.raises(VideoError, match=cause), open_video(str(tmp_path / name), kind):
        pass
