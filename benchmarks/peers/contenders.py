"""Starting each contender at one of its settings, and running images through it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from tritonclient.grpc import model_config_pb2

from benchmarks.fixtures.harness import FREE_PORTS, Served, free_address
from benchmarks.peers.jobs import Rows
from boxcar.client import control
from boxcar.client.address import Address
from boxcar.client.wire import (
    HttpConnection,
    Reply,
    detection_rows,
    http_request,
    image_request,
    output_tensors,
)
from boxcar.graph.model_file import read_built
from boxcar.measure.load import over_http, run_load
from boxcar.repository import configs
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror
from boxcar.server.private import private_triton
from boxcar.steps.runtimes.openvino import import_openvino

ROOT = Path(__file__).parents[2]
_START_SECONDS = 180


@dataclass(frozen=True)
class Run:
    """A contender's images a second, latencies and detections for one list of files."""

    rate: float
    latencies: list[float]
    found: list[Rows] = field(default_factory=list)
    """Kept only with one client."""


Runner = Callable[[Sequence[Path], int], Run]
"""Takes the files to send, and the number of clients."""


@contextmanager
def boxcar_server(repository: Path, confidence: float, **others: str) -> Iterator[Runner]:
    def rows_in(reply: Reply) -> Rows:
        rows: Rows = detection_rows(output_tensors(reply)).tolist()
        return rows

    with Served("--repository", repository) as served:
        address, options = served.address, {"confidence": str(confidence), **others}
        yield _over_http(address, lambda i: image_request(address, "detect", i, options), rows_in)


@contextmanager
def litserve(
    python: Path,
    module: str,
    own: Sequence[object],
    workers: int,
    max_batch: int,
    confidence: float,
) -> Iterator[Runner]:
    """`own` are the module's arguments before the confidence."""
    address, headers = free_address(), {"Content-Type": "image/jpeg"}
    arguments = (*own, confidence, address.port, workers, max_batch)
    with _process(python, module, arguments, stdout=subprocess.DEVNULL) as server:
        deadline = time.monotonic() + _START_SECONDS
        while not control.port_answers(address):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("LitServe did not start.")
            time.sleep(0.2)
        run = _over_http(
            address,
            lambda image: http_request(address, "/predict", image, headers),
            lambda reply: json.loads(reply.body),
        )

        def run_awake(files: Sequence[Path], clients: int) -> Run:
            """Idle workers poll, which would slow the other contenders."""
            _signal_tree(server, psutil.Process.resume)
            try:
                return run(files, clients)
            finally:
                _signal_tree(server, psutil.Process.suspend)

        yield run_awake


def openvino_export(model: Path, folder: Path, side: int | None) -> Path:
    """Writes what Ultralytics' OpenVINO export does: fixed at `side`, or else dynamic."""
    openvino, metadata = import_openvino(), dict(read_built(model).metadata_props)
    graph = openvino.Core().read_model(model)
    if side:
        graph.reshape([1, 3, side, side])
    (folder := folder / f"{side}_openvino_model").mkdir()
    openvino.save_model(graph, folder / "model.xml", compress_to_fp16=False)
    own = {"batch": 1, "args": {"dynamic": side is None, "nms": False}}
    (folder / "metadata.yaml").write_text(json.dumps(metadata | own))
    return folder


@contextmanager
def bare_triton(
    model: Path,
    built: Path,
    runtime: str,
    instances: int,
    threads: int,
    max_batch: int,
    confidence: float,
) -> Iterator[Runner]:
    config = model_config_pb2.ModelConfig(
        name="bare",
        backend="python",
        input=[{"name": "images", "data_type": "TYPE_FP32", "dims": [-1, 3, -1, -1]}],
        output=[{"name": "output", "data_type": "TYPE_FP32", "dims": [-1, -1, -1]}],
        instance_group=[{"kind": "KIND_CPU", "count": instances}],
        parameters={"runtime": {"string_value": json.dumps([runtime, str(model), threads])}},
    )

    def fill(_: object, mirror: Mirror) -> None:
        (mirror.root / "bare/1").mkdir(parents=True)
        (mirror.root / "bare" / configs.CONFIG_FILE).write_text(configs.config_text(config))
        # Triton's Python 3.12 does not read PYTHONPATH.
        entry = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\n"
        entry += "from benchmarks.peers.bare_triton_model import TritonPythonModel\n"
        (mirror.root / "bare/1/model.py").write_text(entry)

    with private_triton(Installation.find(), fill, ports=FREE_PORTS) as triton:
        arguments = (triton.http.authority, max_batch, confidence, built)
        with workers(Path(sys.executable), "bare_triton_client", arguments, instances) as run:
            yield run


@contextmanager
def workers(
    python: Path, module: str, arguments: Sequence[object], count: int, loops: bool = False
) -> Iterator[Runner]:
    """Starts processes that share the files and the clients. With `loops`, each has one client."""
    with ExitStack() as stack:
        started = [stack.enter_context(_process(python, module, arguments)) for _ in range(count)]

        def run(files: Sequence[Path], clients: int) -> Run:
            used = started[:clients]
            for index, worker in enumerate(used):
                own = [str(file) for file in files[index :: len(used)]]
                job = {"files": own, "clients": 1 if loops else clients // len(used)}
                print(json.dumps(job), file=worker.stdin, flush=True)
            replies = [json.loads(worker.stdout.readline()) for worker in used if worker.stdout]
            latencies, found = zip(*(a for reply in replies for a in reply["answers"]), strict=True)
            rates = [len(reply["answers"]) / reply["seconds"] for reply in replies]
            # Clients of one server share it, so one that ends early speeds the others up.
            shared = len(files) / max(reply["seconds"] for reply in replies)
            return Run(sum(rates) if loops else shared, list(latencies), list(found))

        yield run


def _over_http(
    address: Address, request_for: Callable[[bytes], bytes], rows_in: Callable[[Reply], Rows]
) -> Runner:
    def run(files: Sequence[Path], clients: int) -> Run:
        built = {file: request_for(file.read_bytes()) for file in set(files)}
        requests = [built[file] for file in files]
        if clients > 1:
            load = run_load(over_http(address, requests), clients, len(requests))
            if load.errors:
                raise RuntimeError(f"{len(load.errors)} requests failed: {load.errors[0]}")
            return Run(load.rate, load.latencies)
        latencies, found = [], []
        with closing(HttpConnection(address)) as line:
            for request in requests:
                sent = time.perf_counter()
                found.append(rows_in(line.send(request).checked()))
                latencies.append(time.perf_counter() - sent)
        return Run(len(files) / sum(latencies), latencies, found)

    return run


@contextmanager
def _process(
    python: Path, module: str, arguments: Sequence[object], stdout: int = subprocess.PIPE
) -> Iterator[subprocess.Popen[str]]:
    command = [str(python), "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    # boxcar's server sets these for itself, so its peers get them too.
    tuning = ("MALLOC_", "OPENBLAS_")
    shared = {k: v for k, v in Installation.find().environment().items() if k.startswith(tuning)}
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=stdout, text=True, env=os.environ | shared
    ) as process:
        try:
            yield process
        finally:
            _signal_tree(process, psutil.Process.kill)


def _signal_tree(process: subprocess.Popen[str], send: Callable[[psutil.Process], None]) -> None:
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(process.pid)
        for member in (top, *top.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                send(member)
