"""Compares boxcar with its peers and its limit, on one ONNX file and the same images and cores.

MODEL is an Ultralytics-style export with dynamic axes. Each peer is first tried at several
settings, and keeps its best for throughput and its best for latency. The rounds then take the
contenders in turn. boxcar runs with its defaults, and in BF16 if the CPU has that, as Ultralytics'
OpenVINO export then does by itself.
"""

from __future__ import annotations

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

import click
import cv2
import numpy as np

import boxcar
from benchmarks.fixtures.harness import spread
from benchmarks.peers import contenders
from benchmarks.peers.bare import RUNTIMES
from benchmarks.peers.contenders import ROOT, Runner
from benchmarks.peers.jobs import Rows
from boxcar.build.annotations.coco_file import read_coco
from boxcar.build.annotations.scoring import score
from boxcar.core.cores import usable_cores
from boxcar.core.cpu_features import has_bf16
from boxcar.core.manifest import Manifest
from boxcar.measure.machine import describe_machine
from boxcar.repository.store import Repository
from boxcar.vision.tasks.boxes import Boxes

SERVED_PEERS = ("LitServe", "LitServe, OpenVINO", "bare Triton")
_CONFIDENCE, _AP_CONFIDENCE = 0.25, 0.001
_TUNING_IMAGES, _TUNING_ROUNDS, _LONE_IMAGES, _PHOTOS = 64, 3, 24, 8
_SPIN_DOWN_SECONDS = 0.3  # the bare runtimes' threads spin on after their last run

Start = Callable[[float], AbstractContextManager[Runner]]
"""Takes the confidence."""


@dataclass(frozen=True)
class Workload:
    """The files that a contender is sent, and the number of clients that send them."""

    name: str
    files: list[Path]
    clients: int

    def measure(self, run: Runner) -> float:
        """Images a second, or for one client the median in milliseconds."""
        result = run(self.files, self.clients)
        time.sleep(_SPIN_DOWN_SECONDS)
        return result.rate if self.clients > 1 else statistics.median(result.latencies) * 1e3

    def best(self, figures: dict[str, float]) -> str:
        return (max if self.clients > 1 else min)(figures, key=lambda key: figures[key])


def settings_of(model: Path, built: dict[str, Path], python: Path) -> dict[str, dict[str, Start]]:
    """Each contender's settings, by name."""
    cores, own, manifest = usable_cores(), Path(sys.executable), built["fp32"] / "detect/1"
    size = Manifest.read(manifest).resize.width
    layouts = {f"{n}×{cores // n} threads": (n, cores // n) for n in (cores, 1)}

    def loops(python: Path, module: str, count: int, *arguments: object) -> Start:
        return lambda confidence: contenders.workers(
            python, module, [confidence if a is None else a for a in arguments], count, loops=True
        )

    def served(export: Path, workers: int, threads: int, batch: int) -> Start:
        arguments = (export, size, threads)
        return partial(contenders.litserve, python, "with_ultralytics", arguments, workers, batch)

    settings: dict[str, dict[str, Start]] = {}
    for precision, root in built.items():
        suffix = f" {precision}".replace(" fp32", "")
        graph = model if precision == "fp32" else Repository(root).graph("detect", 1)
        runtimes = ["openvino-static", *(["onnxruntime"] if precision == "fp32" else [])]
        settings[f"boxcar{suffix}"] = {"defaults": partial(contenders.boxcar_server, root)}
        if precision == "bf16":
            continue
        settings[f"limit{suffix}"] = {
            f"{runtime}, {name}": loops(own, "limit", n, graph, runtime, threads, root / "detect/1")
            for runtime, (name, (n, threads)) in product(runtimes, layouts.items())
        }
    settings["LitServe"] = {
        f"{name}, batch {batch}": served(model, *layout, batch)
        for (name, layout), batch in product(layouts.items(), (1, 4))
    }
    exports = {
        form: contenders.openvino_export(model, built["fp32"].parent, side)
        for form, side in {"dynamic": None, "fixed": size}.items()
    }
    settings["LitServe, OpenVINO"] = {
        f"{name}, {form}": served(export, *layout, 1)
        for (name, layout), (form, export) in product(layouts.items(), exports.items())
    }
    settings["bare Triton"] = {
        f"{runtime}, {name}, batch {batch}": partial(
            contenders.bare_triton, model, manifest, runtime, *layout, batch
        )
        for runtime, (name, layout), batch in product(RUNTIMES, layouts.items(), (1, 4))
        if layout[0] > 1 or batch == 1 or cores == 1
    }
    settings["Ultralytics in process"] = {
        name: loops(python, "with_ultralytics", n, model, size, threads, None)
        for name, (n, threads) in layouts.items()
    }
    return settings


def tuned(starts: dict[str, Start], workloads: Sequence[Workload]) -> dict[str, str]:
    """The best setting for each workload."""
    if len(starts) == 1:
        return {workload.name: next(iter(starts)) for workload in workloads}
    shorts = [Workload(w.name, w.files[:_TUNING_IMAGES], w.clients) for w in workloads]
    rounds = {short.name: {setting: list[float]() for setting in starts} for short in shorts}
    with ExitStack() as stack:
        runs = {}
        for setting, start in starts.items():
            runs[setting] = stack.enter_context(start(_CONFIDENCE))
            for short in shorts:
                short.measure(runs[setting])
        # The settings take turns, so that the machine's drift cannot favour one.
        for _, short, setting in product(range(_TUNING_ROUNDS), shorts, starts):
            rounds[short.name][setting].append(short.measure(runs[setting]))
    figures = {
        name: {setting: statistics.median(each) for setting, each in by_setting.items()}
        for name, by_setting in rounds.items()
    }
    for setting in starts:
        shown = ", ".join(f"{name} {each[setting]:.1f}" for name, each in figures.items())
        click.echo(f"  {setting}: {shown}", err=True)
    return {workload.name: workload.best(figures[workload.name]) for workload in workloads}


def large_photos(images: Sequence[Path], folder: Path) -> list[Path]:
    """4000×3000 mosaics at the images' own scale, so with a photo's detail all over."""
    tiles = cycle(images)
    for number in range(_PHOTOS):
        rows = [
            np.hstack([cv2.resize(np.asarray(cv2.imread(str(t))), (667, 500)) for t in row])
            for row in (islice(tiles, 6) for _ in range(6))
        ]
        quality = [cv2.IMWRITE_JPEG_QUALITY, 90]
        cv2.imwrite(str(folder / f"{number}.jpg"), np.vstack(rows)[:, :4000], quality)
    return sorted(folder.glob("*.jpg"))


def average_precision(start: Start, annotations: Path, images: Path, labels: Sequence[str]) -> str:
    def detections(rows: Rows, size: tuple[int, int] | None) -> boxcar.Detections:
        table = np.array(rows, np.float32).reshape(-1, 6)
        ids = table[:, 5].astype(np.int32)
        names = np.array(labels, object)[ids]
        return boxcar.Detections(table[:, :4], table[:, 4], ids, names, size or (0, 0))

    dataset = read_coco(annotations, images)
    with start(_AP_CONFIDENCE) as run:
        rows = run([sample.path.absolute() for sample in dataset.samples], 1).found
    found = [detections(r, sample.size) for r, sample in zip(rows, dataset.samples, strict=True)]
    shared = {label: label for label in labels if label in dataset.classes}
    return f"{score(dataset, found, shared, Boxes()).overall['AP']:.2f}"


def peer_python(given: Path | None) -> Path:
    """The Python that `--python` names, or else that of an environment which is made once."""
    if given:
        return given.absolute()
    home = ROOT / ".venv-peers"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = ["-m", "pip", "install", "-q", "-r", f"{ROOT}/benchmarks/peers/requirements.txt"]
        subprocess.run([home / "bin/python", *install], check=True)
        (home / "installed").touch()
    return home / "bin/python"


def print_table(workload: Workload, rounds: dict[str, list[float]], chosen: dict[str, str]) -> None:
    medians = {name: statistics.median(figures) for name, figures in rounds.items()}
    unit = "images a second" if workload.clients > 1 else "median ms"
    click.echo(f"\n{workload.name}: {unit}, {workload.clients} clients")
    for name, figures in rounds.items():
        click.echo(f"  {name:24}{spread(figures, 1):28}{chosen[name]}")
    peer = workload.best({name: medians[name] for name in SERVED_PEERS if name in medians})
    for ours in (name for name in rounds if name.startswith("boxcar")):
        for other in filter(rounds.__contains__, (ours.replace("boxcar", "limit"), peer)):
            ratios = [a / b for a, b in zip(rounds[ours], rounds[other], strict=True)]
            click.echo(f"  {ours} / {other}: {spread(ratios)}")


_PATH = click.Path(exists=True, path_type=Path)
python_option = click.option(
    "--python", type=_PATH, help="With benchmarks/peers/requirements.txt.  [default: made]"
)


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.option("--images", required=True, type=_PATH, help="A folder of JPEGs.")
@click.option("--annotations", type=_PATH, help="COCO's JSON for them, to show AP.")
@click.option("--calibration", type=_PATH, help="Other images, to compare INT8 too.")
@python_option
@click.option("--rounds", type=click.IntRange(3), default=5, show_default=True)
@click.option("--passes", default=1, show_default=True, help="Over the images, in a round.")
@click.option("--skip", multiple=True, metavar="NAME", help="A contender to leave out.")
@click.option("--json", "report", type=click.Path(path_type=Path), help="Keep every round here.")
def main(
    model: Path,
    images: Path,
    annotations: Path | None,
    calibration: Path | None,
    python: Path | None,
    rounds: int,
    passes: int,
    skip: tuple[str, ...],
    report: Path | None,
) -> None:
    model, files = model.absolute(), sorted(images.absolute().glob("*.jpg"))
    if not files:
        raise click.UsageError(f"There are no .jpg files in {images}.")
    python, clients = peer_python(python), 8 * usable_cores()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        built = {"fp32": boxcar.build(model, scratch / "fp32", device="cpu")}
        if has_bf16() and "boxcar bf16" not in skip:
            built["bf16"] = boxcar.build(model, scratch / "bf16", device="cpu", precision="bf16")
        if calibration:
            int8 = {"device": "cpu", "precision": "int8", "calibration": calibration}
            built["int8"] = boxcar.build(model, scratch / "int8", **int8)
        photos = large_photos(files, scratch)
        click.echo(f"12-megapixel photos: {np.mean([p.stat().st_size for p in photos]):,.0f} bytes")
        usual = Workload("images", files * passes, clients)
        lone = Workload("lone", files[:_LONE_IMAGES], 1)
        workloads = [usual, Workload("12 MP", photos * (3 * clients // _PHOTOS), clients), lone]

        settings, chosen, running = settings_of(model, built, python), {}, {}
        settings = {name: starts for name, starts in settings.items() if name not in skip}
        for name, starts in settings.items():
            click.echo(f"Tuning {name}", err=True)
            chosen[name] = tuned(starts, [usual, lone])
            chosen[name]["12 MP"] = chosen[name][usual.name]
            if annotations and not name.startswith("limit"):
                start, labels = starts[chosen[name][usual.name]], _labels(built["fp32"])
                click.echo(f"AP of {name}: {average_precision(start, annotations, images, labels)}")
        for name, workload in product(settings, workloads):
            key = (name, chosen[name][workload.name])
            if key not in running:
                running[key] = stack.enter_context(settings[name][key[1]](_CONFIDENCE))
            workload.measure(running[key])
            if name.startswith("boxcar"):  # it needs longer, as it compiles for the shapes it meets
                workload.measure(running[key])

        results = {w.name: {name: list[float]() for name in settings} for w in workloads}
        for _, workload, name in product(range(rounds), workloads, settings):
            run = running[name, chosen[name][workload.name]]
            results[workload.name][name].append(workload.measure(run))
    for workload in workloads:
        print_table(workload, results[workload.name], {n: chosen[n][workload.name] for n in chosen})
    if report:
        stored = {"format_version": 1, "machine": describe_machine(), "settings": chosen}
        report.write_text(json.dumps(stored | {"rounds": results}, indent=1))


def _labels(repository: Path) -> Sequence[str]:
    return Manifest.read(repository / "detect/1").labels


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers are stopped too
    main()
