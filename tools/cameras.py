"""Real cameras and a real Redis on loopback, for the streams' tests and measurements."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import av
import redis

from boxcar.client.address import Address
from boxcar.client.control import port_answers
from tools.harness import free_address
from tools.traffic import wait_for

USER, PASSWORD = "viewer", "s3cret@pass"
_STAGGER = 10  # frames


class Program:
    """A server that can be killed, and started again on its port."""

    def __init__(self) -> None:
        self.port = free_address().port
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)

    def command(self) -> list[str]:
        raise NotImplementedError

    def start(self) -> None:
        self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_for(lambda: port_answers(Address("http", "127.0.0.1", self.port)))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Any:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()


class TimedEvent(NamedTuple):
    event: dict[str, Any]
    arrived: float

    @property
    def captured(self) -> float:
        return datetime.fromisoformat(self.event["captured_at"]).timestamp()


class Redis(Program):
    def command(self) -> list[str]:
        settings = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --requirepass hunter2"
        return ["redis-server", *settings.split()]

    @property
    def url(self) -> str:
        return f"redis://:hunter2@127.0.0.1:{self.port}"

    def client(self) -> Any:
        return redis.Redis.from_url(self.url, decode_responses=True)

    def events(self, stream: str) -> list[dict[str, Any]]:
        return [each.event for each in self.timed_events(stream)]

    def timed_events(self, stream: str) -> list[TimedEvent]:
        with self.client() as client:
            entries = client.xrange(f"boxcar:{stream}")
        return [
            TimedEvent(json.loads(fields["event"]), int(key.partition("-")[0]) / 1e3)
            for key, fields in entries
        ]


class RtspServer(Program):
    """MediaMTX. Anyone on loopback may publish, and reading takes the password."""

    def __init__(self, certificate: Path | None = None) -> None:
        """With a PEM file that holds a certificate and its key, `tls_url` works too."""
        super().__init__()
        self._certificate = certificate
        self._tls_port = free_address().port

    def command(self) -> list[str]:
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        settings = {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": users,
            "paths": {"all_others": {}},
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        }
        if self._certificate:
            settings |= {
                "rtspEncryption": "optional",
                "rtspsAddress": f"127.0.0.1:{self._tls_port}",
                **dict.fromkeys(("rtspServerCert", "rtspServerKey"), str(self._certificate)),
            }
        (self.folder / "mediamtx.yml").write_text(json.dumps(settings))
        return ["mediamtx", "mediamtx.yml"]

    def url(self, name: str, password: str = PASSWORD) -> str:
        return f"rtsp://{USER}:{password}@127.0.0.1:{self.port}/{name}"

    def tls_url(self, name: str) -> str:
        return f"rtsps://{USER}:{PASSWORD}@127.0.0.1:{self._tls_port}/{name}"

    @contextmanager
    def camera(self, names: str, video: Path, fps: float) -> Iterator[subprocess.Popen[bytes]]:
        """One process plays the video under each comma-separated name. Yields once all are on."""
        urls = [f"rtsp://127.0.0.1:{self.port}/{name}" for name in names.split(",")]
        command = [sys.executable, "-m", "tools.cameras", str(video), str(fps), *urls]
        root = Path(__file__).parent.parent
        with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as process:
            try:
                if not (process.stdout and process.stdout.readline()):
                    raise RuntimeError(f"The camera could not publish {video}.")
                yield process
            finally:
                process.kill()


def publish(video: str, fps: str, *urls: str) -> None:
    """Loops an H.264 file without B-frames, as it is. The cameras are out of step."""
    with av.open(video) as source, ExitStack() as stack:
        template, options = source.streams.video[0], {"rtsp_transport": "tcp"}
        cameras = [stack.enter_context(av.open(url, "w", "rtsp", options)) for url in urls]
        streams = [camera.add_stream_from_template(template) for camera in cameras]
        frames = [(bytes(p), p.is_keyframe) for p in source.demux(video=0) if p.size]
        for camera in cameras:
            camera.start_encoding()  # until now, a reader gets 404
        print("on", flush=True)
        time_base, started = template.time_base, time.monotonic()
        assert time_base is not None
        for turn in count():
            tick, index = divmod(turn, len(urls))
            if (number := tick - index % _STAGGER) < 0:
                continue
            data, is_keyframe = frames[number % len(frames)]
            packet: Any = av.Packet(data)
            packet.stream, packet.time_base = streams[index], time_base
            packet.pts = packet.dts = round(number / float(fps) / time_base)
            packet.is_keyframe = is_keyframe
            if (early := started + turn / len(urls) / float(fps) - time.monotonic()) > 0:
                time.sleep(early)
            cameras[index].mux(packet)


if __name__ == "__main__":
    publish(*sys.argv[1:])
