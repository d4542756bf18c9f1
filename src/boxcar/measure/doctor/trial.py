"""Serving a model on one backend, checking its answers against the export's, and timing it."""

from __future__ import annotations

import io
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image

from boxcar.backends.backend import Backend
from boxcar.backends.engines.reference import Reference
from boxcar.build.examination import examine
from boxcar.build.inspection import job_to_inspect
from boxcar.build.overriding import overrides_of
from boxcar.build.settings import BuildSettings
from boxcar.client import wire
from boxcar.client.address import Address, Endpoints
from boxcar.compiler.verify import export_answer
from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ServerError
from boxcar.core.manifest import Device
from boxcar.families.analysis import Analysis, about
from boxcar.families.photos.built_in import photo_files
from boxcar.measure.bench.traffic import Traffic
from boxcar.measure.load import Load, over_http, run_load
from boxcar.server.api import Server, serve
from boxcar.server.detector_check import run_detector

_MIN_SECONDS = 2.0
_MAX_CLIENTS = 64
_PHRASE = "person"


@dataclass(frozen=True)
class Trial:
    """How a model did on one backend."""

    runs_on: str
    precision: str
    agreement: float | None
    """The agreement with the untouched export on real photos. None if it finds nothing in them."""
    start_seconds: float
    latency_ms: float
    """The median latency for one client."""
    clients: int
    images_per_second: float


class Trials:
    """Tries one model on one backend after another, each time in a server of its own."""

    def __init__(self, model: Path, settings: BuildSettings) -> None:
        """Raises `ModelError` for a file that no backend could serve."""
        self._model, self._settings = model, settings
        family = self._analysis("cpu").family
        self.family = family.name
        if family.export.overrides.phrases:  # its requests would be refused without any
            self._settings = settings.updated(classes=_PHRASE)

    def run(self, backend: Backend) -> Trial:
        chosen = {"backend": backend.name, "device": backend.device}
        settings = {**self._settings.given(), **chosen, "trt_accelerator": backend.trt_accelerator}
        started = time.monotonic()
        with (
            tempfile.TemporaryDirectory(prefix="boxcar-doctor-") as root,
            serve(
                self._model, repository=root, http_port=0, grpc_port=0, metrics_port=0, **settings
            ) as server,
        ):
            start_seconds = time.monotonic() - started
            address = server._supervisor.triton_address  # the ingress refuses calls to a step
            (release,) = server._supervisor.releases.values()
            manifest = release.manifest
            clients = min(max(2 * manifest.batching.max_batch, usable_cores()), _MAX_CLIENTS)
            alone, together = _timed(server, 1), _timed(server, clients)

            reference = Reference(manifest, partial(export_answer, self._analysis(backend.device)))
            # A CPU graph computes boxes only for the scores that a request keeps.
            options = {"confidence": str(reference.confidence / 2)}
            run = partial(run_detector, address, release.detector, options=options)
            if backend.device == "cpu":
                run = partial(_one_by_one, run)
            agreed = reference.judge(run, manifest.precision)
        return Trial(
            runs_on=release.runs_on,
            precision=manifest.precision,
            agreement=None if agreed is None else round(agreed, 4),
            start_seconds=round(start_seconds, 1),
            latency_ms=round(1e3 * statistics.median(alone.latencies), 1),
            clients=clients,
            images_per_second=round(together.rate, 1),
        )

    def _analysis(self, device: Device) -> Analysis:
        job = job_to_inspect(self._model, self._settings)
        overrides = overrides_of(self._settings, device)
        with about(job.path):
            return examine(
                job.path, job.model, job.settings, overrides, job.samples, job.heads
            ).analysis


def _one_by_one(run: Callable[[Array], list[Candidates]], batch: Array) -> list[Candidates]:
    """Runs each image in a request of its own, as a CPU's detector needs."""
    return [run(image[None])[0] for image in batch]


def _jpeg() -> bytes:
    """A built-in photo as a JPEG, such as a camera sends."""
    buffer = io.BytesIO()
    Image.open(io.BytesIO(photo_files()[-1])).convert("RGB").save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _timed(server: Server, clients: int) -> Load:
    """Warms the server up, then repeats the load with more requests until it lasts long enough."""
    address, (name,), jpeg = Address.parse(server.url), server.models, _jpeg()
    traffic = Traffic(Endpoints(address, None), name, [("photo", jpeg)], {})
    traffic.warm(clients, _MIN_SECONDS / 4, server._supervisor.cpu_seconds)
    connect = over_http(address, [wire.image_request(address, name, jpeg)])
    requests = 4 * clients
    while True:
        load = run_load(connect, clients, requests)
        if load.errors:
            raise ServerError(f"{len(load.errors)} of {requests} requests fail: {load.errors[0]}")
        if load.seconds > _MIN_SECONDS:
            return load
        requests = max(2 * requests, round(1.2 * _MIN_SECONDS * load.rate))
