"""A real Mosquitto and a webhook's receiver on loopback, for the sinks' tests."""

from __future__ import annotations

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tools.cameras import PASSWORD, USER, Program

_SUBSCRIBE_SECONDS = 30


class Mosquitto(Program):
    """It takes a login, and keeps its subscribers' sessions when it is stopped."""

    def __init__(self, *settings: str, certificate: Path | None = None) -> None:
        """With a PEM file that holds a certificate and its key, it speaks only TLS."""
        super().__init__()
        self._certificate = certificate
        lines = [
            "user root",  # else it drops to a user who cannot read this folder
            "log_dest none",
            "persistence true",
            "max_queued_messages 1000000",  # with 0, Mosquitto 2.0.11 hangs up at a refusal
            "password_file passwords",
            f"listener {self.port} 127.0.0.1",
            *(f"{key} {certificate}" for key in ("certfile", "keyfile") if certificate),
            *settings,
        ]
        (self.folder / "mosquitto.conf").write_text("\n".join([*lines, ""]))
        add_user = ["mosquitto_passwd", "-b", "-c", "passwords", USER, PASSWORD]
        subprocess.run(add_user, cwd=self.folder, check=True)

    def command(self) -> list[str]:
        return ["mosquitto", "-c", "mosquitto.conf"]

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def url(self, password: str = PASSWORD) -> str:
        scheme = "mqtts" if self._certificate else "mqtt"
        return f"{scheme}://{USER}:{quote(password)}@127.0.0.1:{self.port}"

    @contextmanager
    def subscribed(self) -> Iterator[dict[str, list[str]]]:
        """Yields the payloads by topic, which go on arriving after the broker's restart."""
        heard: dict[str, list[str]] = {}
        ready = threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
        client.username_pw_set(USER, PASSWORD)
        if self._certificate:
            client.tls_set(str(self._certificate))
        client.reconnect_delay_set(1, 1)
        client.on_message = lambda _, __, m: heard.setdefault(m.topic, []).append(
            m.payload.decode()
        )
        client.on_subscribe = lambda *_: ready.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        try:
            assert ready.wait(_SUBSCRIBE_SECONDS)
            yield heard
        finally:
            client.disconnect()


class Post(NamedTuple):
    headers: dict[str, str]
    body: bytes


class Receiver:
    def __init__(self, url: str) -> None:
        self.url, self.status = url, 200
        self.posts: list[Post] = []
        """Those that it answered with 200."""

    def events(self, stream: str) -> list[dict[str, Any]]:
        events = (json.loads(post.body) for post in self.posts)
        return [event for event in events if event["stream"] == stream]


@contextmanager
def webhook_receiver() -> Iterator[Receiver]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body, status = self.rfile.read(int(self.headers["Content-Length"])), receiver.status
            if status == 200:
                receiver.posts.append(Post(dict(self.headers), body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver = Receiver(f"http://127.0.0.1:{server.server_port}/hook?token=hunter2")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()
