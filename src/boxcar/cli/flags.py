"""Flags that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from boxcar.backends.registry import BACKEND_NAMES
from boxcar.core.contract import DEFAULT_NAME, DEFAULT_URL, SMALLEST_TILE
from boxcar.core.errors import needs_extra
from boxcar.core.geometry import RESIZE_MODES
from boxcar.core.manifest import PRECISIONS

Command = TypeVar("Command", bound=Callable[..., Any])


def setting(flag: str, help: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that `BOXCAR_<FLAG>` can set too. Unset, it is None."""
    variable = "BOXCAR_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, envvar=variable, help=help, **{"default": None} | attributes)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def positive(text: str) -> float:
    number = float(text)
    if not 0 < number < math.inf:
        raise ValueError(f"{text} is not a number above 0.")
    return number


def output_path(text: str) -> Path:
    """Checked before the work starts, so that none is lost."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{text} is not a file in a folder that exists.")
    return path


def _plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError("name a .png, .svg or .pdf file.")
    with needs_extra("plot"):
        import matplotlib  # noqa: F401
    return output_path(text)


plot_flag = click.option(
    "--plot", type=_plot_path, metavar="FILE", help="Draw it: PNG, SVG or PDF."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
log_format_flag: Callable[[Any], Any] = setting(
    "--log-format", "JSON is one object a line.", type=choice("text", "json"), default="text"
)
model_argument = click.argument("model", required=False, envvar="BOXCAR_MODEL")
url_flag = setting("--url", f"The server.  [default: {DEFAULT_URL}]", metavar="URL")
served_model_flag = click.option(
    "--model",
    "name",
    default=DEFAULT_NAME,
    show_default=True,
    envvar="BOXCAR_NAME",
    metavar="NAME",
    help="The served detector's name.",
)
tile_flag = click.option(
    "--tile", type=click.IntRange(SMALLEST_TILE), metavar="N", help="Also look at N-pixel tiles."
)
concurrency_flag = click.option(
    "--concurrency",
    type=click.IntRange(1, 1024),
    default=16,
    show_default=True,
    metavar="N",
    help="Requests in flight.",
)

option_flags: Callable[[Any], Any] = together(
    setting("--confidence", "Lowest score kept.", metavar="0..1"),
    setting("--iou", "NMS threshold.", metavar="0..1"),
    setting("--max-detections", "Most boxes returned.", metavar="N"),
    setting("--classes", "Names or ids to keep.", metavar="A,B"),
    setting("--class-confidence", "Thresholds by class.", metavar="A=0.5,B=0.3"),
    setting("--agnostic-nms", "Suppress across classes.", is_flag=True),
    click.option(
        "--masks/--no-masks",
        envvar="BOXCAR_MASKS",
        default=None,
        help="Whether a segmentation model makes its masks.",
    ),
)

reading_flags: Callable[[Any], Any] = together(
    setting("--size", "Input size, where the graph leaves it open.", metavar="N|WxH"),
    setting("--square", "Always pad to the full input size.", is_flag=True),
    setting("--labels", "Class names: a text, JSON or YAML file, or 'coco'.", metavar="FILE"),
    setting("--family", "How to read the outputs, where boxcar cannot tell.", metavar="NAME"),
    setting("--resize", "For a custom export.", type=choice(*RESIZE_MODES)),
    setting("--channel-order", "For a custom export.", type=choice("rgb", "bgr")),
    setting("--mean", "Subtracted from pixels scaled to 0..1.", metavar="A,B,C"),
    setting("--std", "Divides them after that; 1/255 feeds 0..255.", metavar="A,B,C"),
    setting("--anchors", "Of an undecoded YOLOv5 head, in pixels.", metavar="W,H,...|FILE"),
    setting("--contract", "Describes outputs that no family reads.", metavar="FILE"),
    setting(
        "--sample",
        "Photos of the model's objects, to check its boxes on.",
        metavar="PATH",
        type=click.Path(readable=False),
        multiple=True,
        callback=lambda _context, _option, paths: paths or None,
    ),
    setting("--annotations", "The samples' labels, to choose a recipe by AP.", metavar="FILE"),
    setting("--no-verify", "Take the reading even if photos contradict it.", is_flag=True),
)

calibration_flag: Callable[[Any], Any] = setting(
    "--calibration", "Typical images, to fit INT8 and to compare it with float.", metavar="DIR"
)

serving_flags: Callable[[Any], Any] = together(
    option_flags,
    setting("--max-batch", "Largest batch; 1 turns batching off.", type=int, metavar="N"),
    setting(
        "--max-queue-delay", "Wait for a fuller batch.  [default: 0]", type=float, metavar="MS"
    ),
    setting("--instances", "Copies of the detector.", type=int, metavar="N"),
    setting("--max-queue", "Requests that may wait.  [default: 128]", type=int, metavar="N"),
    setting("--max-queue-bytes", "The same, in bytes.  [default: 1GiB]", metavar="SIZE"),
    setting("--max-image-bytes", "[default: 64MiB]", metavar="SIZE"),
    setting("--max-pixels", "[default: 128 million]", type=int, metavar="N"),
)

build_flags: Callable[[Any], Any] = together(
    setting("--name", f"The ensemble's name.  [default: {DEFAULT_NAME}]", metavar="NAME"),
    setting("--backend", "[default: the fastest here]", type=choice(*BACKEND_NAMES)),
    setting("--device", "[default: a GPU if Triton can use one]", type=choice("cpu", "gpu")),
    setting("--trt-accelerator", "Add TensorRT to ONNX Runtime on a GPU.", is_flag=True),
    setting(
        "--precision", "[default: fp16 on most GPU backends, else fp32]", type=choice(*PRECISIONS)
    ),
    calibration_flag,
    reading_flags,
    serving_flags,
    setting("--reset", "Drop the live version's serving settings and options.", is_flag=True),
)
