"""The gateway's own process, as the supervisor starts it."""

import asyncio
import logging
import socket
from contextlib import suppress

import cv2

from boxcar.gateway.app import make_app
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.http_server import serve
from boxcar.gateway.launcher import Setup
from boxcar.ingress.tracing import Tracer, tracer_if_asked_for
from boxcar.processes.link import Link, run_child
from boxcar.streams.event_store.retention import Retention
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import Overlay
from boxcar.streams.publisher import Publisher
from boxcar.streams.reporter import Outputs
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.training_frames import TrainingFrames


async def _serve(link: Link) -> None:
    with tracer_if_asked_for() as tracer:
        await _serve_with(link, tracer)


async def _serve_with(link: Link, tracer: Tracer | None) -> None:
    setup: Setup = link.settings
    overlay = Overlay.read(setup.overlay, setup.streams)
    with suppress(OSError):
        overlay.remove_leftovers()
    async with Detectors(setup.triton, setup.is_remote, tracer is not None) as detectors:
        retention = Retention(setup.settings.events_days, setup.settings.events_quota * 2**20)
        sinks = [sink.open(setup.replica) for sink in setup.sinks]
        publisher = Publisher(sinks, EventStore(setup.event_store, retention))
        stores = Snapshots(setup.snapshots), TrainingFrames(setup.training_frames)
        streams = Streams(overlay, detectors, Outputs(publisher, *stores), setup.replica)
        await streams.start()
        app = make_app(setup.settings, detectors, streams, tracer)
        listener, stopping = socket.socket(fileno=setup.listener), asyncio.Event()

        def on_open() -> None:
            link.open(lambda _: None, stopping.set)

        serving = asyncio.create_task(serve(app, setup.port, listener, on_open, stopping))
        while not (stopping.is_set() or serving.done() or publisher.has_crashed):
            await asyncio.sleep(0.25)
        stopping.set()
        await asyncio.gather(serving, streams.close())


if __name__ == "__main__":
    logging.getLogger("boxcar").setLevel(logging.INFO)
    for library in ("uvicorn", "python_multipart"):  # any caller can make these warn
        logging.getLogger(library).setLevel(logging.ERROR)
    cv2.setNumThreads(1)
    run_child(_serve)
