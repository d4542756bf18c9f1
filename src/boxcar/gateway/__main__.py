"""The gateway's own process. It ends when its standard input does, so never outlives boxcar."""

import asyncio
import json
import logging
import os
import pickle
import socket
import sys
import threading
from contextlib import suppress

import cv2
import uvloop

from boxcar.core.errors import BoxcarError
from boxcar.gateway.app import make_app
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.http_server import serve
from boxcar.gateway.process import Setup
from boxcar.streams.event_store.retention import Retention
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import Overlay
from boxcar.streams.publisher import Publisher
from boxcar.streams.reporter import Outputs
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.training_frames import TrainingFrames

log = logging.getLogger("boxcar")


class _ToSupervisor(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell_supervisor(
            json.dumps([record.levelno, self.format(record), getattr(record, "fields", {})])
        )


def _tell_supervisor(line: str) -> None:
    with suppress(OSError):
        os.write(1, line.encode() + b"\n")


async def _serve(setup: Setup, listener: socket.socket, orphaned: threading.Event) -> None:
    overlay = Overlay.read(setup.overlay, setup.streams)
    with suppress(OSError):
        overlay.remove_leftovers()
    async with Detectors(setup.triton, setup.is_remote) as detectors:
        retention = Retention(setup.settings.events_days, setup.settings.events_quota * 2**20)
        sinks = [sink.open(setup.replica) for sink in setup.sinks]
        publisher = Publisher(sinks, EventStore(setup.event_store, retention))
        stores = Snapshots(setup.snapshots), TrainingFrames(setup.training_frames)
        streams = Streams(overlay, detectors, Outputs(publisher, *stores), setup.replica)
        await streams.start()
        app = make_app(setup.settings, detectors, streams)
        opened, stopping = asyncio.Event(), asyncio.Event()
        serving = asyncio.create_task(serve(app, setup.settings, listener, opened.set, stopping))
        while not (orphaned.is_set() or serving.done() or publisher.has_crashed):
            if opened.is_set():
                _tell_supervisor("")
            await asyncio.sleep(0.25)
        stopping.set()
        await asyncio.gather(serving, streams.close())


def main(descriptor: str) -> None:
    logging.basicConfig(handlers=[_ToSupervisor()], format="%(message)s")
    log.setLevel(logging.INFO)
    for library in ("uvicorn", "python_multipart"):  # any caller can make these warn
        logging.getLogger(library).setLevel(logging.ERROR)
    cv2.setNumThreads(1)
    setup, orphaned = pickle.load(sys.stdin.buffer), threading.Event()

    def watch_supervisor() -> None:
        os.read(0, 1)
        orphaned.set()

    threading.Thread(target=watch_supervisor, daemon=True).start()
    try:
        uvloop.run(_serve(setup, socket.socket(fileno=int(descriptor)), orphaned))
    except BoxcarError as error:
        log.error("%s", error)
    os._exit(0)  # threads may be inside FFmpeg, which would not survive Python's own exit


if __name__ == "__main__":
    main(*sys.argv[1:])
