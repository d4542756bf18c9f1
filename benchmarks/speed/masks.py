"""Compares boxcar with LitServe and Ultralytics on a segmentation model. Both return RLE masks.

LitServe keeps the better of its two layouts. The same weights are also served by boxcar with masks
left out of the request, and cut down to a plain detector, which is the least that can cost.
"""

import signal
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import onnx
import onnx_ir as ir

import boxcar
from benchmarks.fixtures.harness import spread
from benchmarks.peers import contenders
from benchmarks.speed.against_peers import (
    Start,
    Workload,
    large_photos,
    peer_python,
    python_option,
    tuned,
)
from boxcar.core.cores import usable_cores
from boxcar.graph.builder import GraphBuilder
from boxcar.graph.model_file import load_model
from boxcar.graph.nodes import channels_of
from boxcar.graph.tidy import infer_shapes, tidy
from boxcar.repository.store import Repository

_CONFIDENCE = 0.25
_PATH = click.Path(exists=True, path_type=Path)
_RATIOS = (("boxcar", "LitServe"), ("boxcar, no masks", "boxcar"), ("boxcar, no masks", "detector"))


def as_detector(source: Path, path: Path) -> Path:
    """Writes the model without its masks, by leaving their weights out of its last Concat."""
    model = load_model(source)
    infer_shapes(model)
    rows, prototypes = model.graph.outputs
    joined, g = rows.producer(), GraphBuilder(model)
    assert joined is not None and joined.op_type == "Concat"
    parts = [part for part in joined.inputs if part is not None]
    assert channels_of(parts[-1]) == channels_of(prototypes)
    model.graph.outputs.clear()
    g.output(g.concat(*parts[:-1], axis=1), "boxes_and_scores")
    model.metadata_props["task"] = "detect"
    onnx.save(ir.to_proto(tidy(model)), path)
    return path


@click.command(help=__doc__)
@click.argument("model", type=_PATH)
@click.option("--images", required=True, type=_PATH, help="A folder of JPEGs.")
@python_option
@click.option("--rounds", type=click.IntRange(3), default=5, show_default=True)
def main(model: Path, images: Path, python: Path | None, rounds: int) -> None:
    model, files, cores = model.absolute(), sorted(images.absolute().glob("*.jpg")), usable_cores()
    python = peer_python(python)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root = boxcar.build(model, scratch / "masks", device="cpu")
        manifest = Repository(root).manifest("detect", 1)
        detector = as_detector(model, scratch / "detector.onnx")
        plain = boxcar.build(detector, scratch / "plain", device="cpu", backend=manifest.backend)
        workloads = [
            Workload("images", files, 8 * cores),
            Workload("12 MP", large_photos(files, scratch) * 2, 4 * cores),
        ]
        layouts: dict[str, Start] = {
            f"{n}×{cores // n} threads": partial(
                contenders.litserve,
                python,
                "with_ultralytics",
                (model, manifest.resize.width, cores // n),
                n,
                1,
            )
            for n in (cores, 1)
        }
        starts: dict[str, Start] = {
            "boxcar": partial(contenders.boxcar_server, root),
            "boxcar, no masks": partial(contenders.boxcar_server, root, masks="false"),
            "detector": partial(contenders.boxcar_server, plain),
            "LitServe": layouts[tuned(layouts, workloads[:1])["images"]],
        }
        running = {name: stack.enter_context(start(_CONFIDENCE)) for name, start in starts.items()}
        for workload in workloads:
            taken = [
                {n: workload.measure(r) for n, r in running.items()} for _ in range(rounds + 1)
            ]
            click.echo(f"{workload.name}: images a second, {workload.clients} clients")
            for name in running:  # the first round only warms them
                click.echo(f"  {name:18}{spread([each[name] for each in taken[1:]], 1)}")
            for ours, other in _RATIOS:
                ratios = [each[ours] / each[other] for each in taken[1:]]
                click.echo(f"  {ours} / {other}: {spread(ratios)}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers are stopped too
    main()
