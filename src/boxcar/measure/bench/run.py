"""Going through the matrix: a fresh server for each setting, and the report after each cell."""

from __future__ import annotations

import importlib.util
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from typing import Any

from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.gpus.survey import visible_gpus
from boxcar.backends.registry import backend_of
from boxcar.client import control
from boxcar.client.address import Address, Endpoints
from boxcar.core.errors import BoxcarError
from boxcar.core.files import write_atomically
from boxcar.core.options import OPTION_NAMES, as_parameters
from boxcar.measure.bench.cell import Cell
from boxcar.measure.bench.cooling import wait_until_cool
from boxcar.measure.bench.matrix import Matrix, Setting
from boxcar.measure.bench.report import Report
from boxcar.measure.bench.tables import markdown
from boxcar.measure.bench.traffic import Images, Traffic
from boxcar.measure.machine import describe_machine, proportional_mib
from boxcar.server.api import serve

log = logging.getLogger(__name__)

JSON_FILE, MARKDOWN_FILE, PLOT_FILE = "report.json", "report.md", "plot.png"
_PACKAGES = (
    "boxcar",
    "onnxruntime",
    "onnxruntime-gpu",
    "openvino",
    "tensorrt",
    "opencv-python-headless",
    "numpy",
)
_MAX_SPREAD = 0.15


@dataclass(frozen=True)
class BenchPlan:
    """What to measure, and where the report goes."""

    model: str | None
    running: Endpoints | None
    """A server to measure as it is, in place of the matrix's."""
    name: str
    fixed: Mapping[str, Any]
    matrix: Matrix
    images: Images
    seconds: float
    rounds: int
    max_p95_ms: float | None
    cool_timeout: float
    output: Path


class Benchmark:
    """One run of `boxcar bench`.

    For each server setting it starts a fresh server, warms it, and measures that setting's cells.
    It keeps the report, and saves it after every cell. It also keeps the number of requests for
    each concurrency, so that cells which are compared do equal work.
    """

    def __init__(self, plan: BenchPlan) -> None:
        self._plan = plan
        self._requests: dict[int, int] = {}
        self._gpu: Gpu | None = None
        self._settings = [Setting()] if plan.running else plan.matrix.settings
        axes = (self._settings, plan.matrix.protocols, plan.matrix.concurrencies)
        self.report = Report(
            model=plan.model,
            url=str(plan.running.http) if plan.running else None,
            fixed=plan.fixed,
            images=len(plan.images),
            max_p95_ms=plan.max_p95_ms,
            machine=_machine(),
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            cells=[Cell(*point) for point in product(*axes)],
        )

    def run(self) -> Report:
        """Measures every cell. However it ends, the files hold those that were measured."""
        report = self.report
        self._plan.output.mkdir(parents=True, exist_ok=True)
        if os.getloadavg()[0] > report.machine["cores"] / 2:
            report.notes.append("The machine was busy at the start, so the figures may be low.")
        try:
            for _, setting in product(range(self._plan.rounds), self._settings):
                cells = [c for c in report.cells if c.setting == setting and not c.problem]
                if cells:
                    self._run_server(setting, cells)
            report.finished = True
        finally:
            self._conclude()
        return report

    def _run_server(self, setting: Setting, cells: Sequence[Cell]) -> None:
        try:
            with self._server(setting, cells) as traffic:
                for cell in cells:
                    try:
                        self._run_cell(traffic, cell)
                    except BoxcarError as error:
                        cell.problem = str(error)
                    self._save()
        except BoxcarError as error:
            log.info("%s cannot run: %s", setting, error)
            for cell in cells:
                cell.problem = cell.problem or str(error)
            self._save()

    def _run_cell(self, traffic: Traffic, cell: Cell) -> None:
        plan, clients = self._plan, cell.concurrency
        if clients not in self._requests:
            rate, images = traffic.rate(cell.protocol, clients, plan.seconds / 4), len(plan.images)
            wanted = max(round(rate * plan.seconds), 4 * clients)
            self._requests[clients] = round(wanted / images) * images if wanted > images else wanted
        traffic.rate(cell.protocol, clients, 0)  # warms this protocol up
        self._cool(unloaded=False)
        traffic.measure(cell, self._requests[clients])
        if gpu := self._read_gpu():
            cell.gpu_memory_mib = gpu.used_mib
        log.info("%s: %.1f images a second", cell, cell.rates[-1])

    @contextmanager
    def _server(self, setting: Setting, cells: Sequence[Cell]) -> Iterator[Traffic]:
        plan = self._plan
        if plan.running:
            options = as_parameters({name: plan.fixed.get(name) for name in OPTION_NAMES})
            with suppress(BoxcarError):
                self._note_version(plan.running.http)
            yield Traffic(plan.running, plan.name, plan.images, options)
            return

        settings = {**plan.fixed, **setting.build_settings()}
        if not cells[0].is_reduced:
            settings.pop("calibration", None)
        self._cool(unloaded=True)
        with serve(plan.model, http_port=0, grpc_port=0, metrics_port=0, **settings) as server:
            supervisor = server._supervisor
            manifest = supervisor.releases[plan.name].manifest
            backend = backend_of(manifest).label
            counts = (manifest.batching.max_batch, manifest.batching.instances)
            for cell in cells:
                cell.built = Setting(backend, manifest.precision, *counts)
            self._gpu = next(iter(supervisor.gpu.chosen), self._gpu)
            endpoints = Endpoints(Address.parse(server.url), Address.parse(server.grpc_url))
            self._note_version(endpoints.http)

            def memory() -> float:
                return proportional_mib(process.pid for process in supervisor.processes())

            traffic = Traffic(endpoints, plan.name, plan.images, {}, memory)
            # Single requests and batches run on different sessions, and each compiles its shapes.
            for clients in {min(plan.matrix.concurrencies), max(plan.matrix.concurrencies)}:
                traffic.warm(clients, plan.seconds / 2, supervisor.cpu_seconds)
            yield traffic

    def _note_version(self, address: Address) -> None:
        self.report.machine["versions"]["triton"] = control.call(address, "/v2").get("version")

    def _read_gpu(self) -> Gpu | None:
        used = self._gpu
        return next((g for g in visible_gpus() if g.uuid == used.uuid), None) if used else None

    def _cool(self, unloaded: bool) -> None:
        if note := wait_until_cool(self._read_gpu, unloaded, self._plan.cool_timeout):
            self.report.notes.append(note)

    def _save(self) -> None:
        write_atomically(self._plan.output / JSON_FILE, json.dumps(self.report.to_dict()), False)

    def _conclude(self) -> None:
        report, output = self.report, self._plan.output
        report.compare_detections()
        if any(max(c.rates) - min(c.rates) > _MAX_SPREAD * c.rate for c in report.measured):
            report.notes.append(f"Some cells' rounds differ by more than {_MAX_SPREAD:.0%}.")
        self._save()
        drawn = bool(report.measured) and importlib.util.find_spec("matplotlib") is not None
        if drawn:
            from boxcar.measure.bench.plot import plot

            plot(report, output / PLOT_FILE)
        elif report.measured:
            report.notes.append("There is no plot, as boxcar's 'plot' extra is not installed.")
        write_atomically(output / MARKDOWN_FILE, markdown(report, PLOT_FILE if drawn else None))


def _machine() -> dict[str, Any]:
    versions = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return describe_machine() | {
        "gpus": [g._asdict() for g in visible_gpus()],
        "versions": versions,
    }
