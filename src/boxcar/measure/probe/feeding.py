"""A request for any model: from an image, from files, or made up from the model's metadata."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from boxcar.client.wire import RawTensor
from boxcar.core.arrays import Array
from boxcar.core.contract import TensorSpec
from boxcar.core.errors import FileError, UsageError, one_line, quoted
from boxcar.measure.probe.models import Model, describe
from boxcar.vision.images import as_rgb

_MAX_ELEMENTS = 2**27
_CHANNELS = (3, 1)
_NPY_START = b"\x93NUMPY"

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Feed:
    """What the user gives for a model's inputs. The rest is made up."""

    image: bytes | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)

    @classmethod
    def of(cls, image: Path | None, inputs: Iterable[str] = (), shapes: Iterable[str] = ()) -> Feed:
        """From the values of `--image`, `--input` and `--shape`."""
        content = image.read_bytes() if image else None
        return cls(content, dict(map(_named_file, inputs)), dict(map(_named_shape, shapes)))

    @property
    def is_empty(self) -> bool:
        return self.image is None and not self.files and not self.shapes

    def check_names(self, *models: Model) -> None:
        """Raises if an input is named that none of the models has."""
        known = dict.fromkeys(each.name for model in models for each in model.inputs)
        for name in (*self.files, *self.shapes):
            if name not in known:
                raise UsageError(
                    f"There is no input {quoted(name)}. There are: {', '.join(known)}."
                )

    def tensors(self, model: Model) -> tuple[list[RawTensor], list[str]]:
        """The request's tensors, and the names of those that are made up."""
        named = {*self.files, *self.shapes}
        wanted = [i for i in model.inputs if i in model.required_inputs or i.name in named]
        for_image = self._image_input(model, wanted)
        tensors, made_up = [], []
        for spec in wanted:
            if spec.name in self.files:
                tensors.append(_from_file(model, spec, self.files[spec.name]))
            elif spec == for_image and self.image is not None:
                tensors.append(_from_image(self._with_shape(model, spec), self.image))
            else:
                tensors.append(_made_up(model, self._with_shape(model, spec)))
                made_up.append(spec.name)
        return tensors, made_up

    def _image_input(self, model: Model, wanted: list[TensorSpec]) -> TensorSpec | None:
        """The one input that `--image` fits. Raises if there are none, or several."""
        left = [each for each in wanted if each.name not in self.files]
        if self.image is None or not left:
            return None
        shaped = {each: self._with_shape(model, each) for each in left}
        fitting = [each for each, s in shaped.items() if _takes_a_file(s) or _channel_axis(s)]
        if len(fitting) == 1:
            return fitting[0]
        takes = ", ".join(map(describe, left))
        raise UsageError(
            f"{model.name} takes {takes}, and --image fits {len(fitting) or 'none'} of them. "
            "Name the input with --input NAME=FILE, or give its --shape NAME=1,3,640,640."
        )

    def _with_shape(self, model: Model, spec: TensorSpec) -> TensorSpec:
        if spec.name in self.shapes:
            return spec._replace(dims=_fitted(model, spec, self.shapes[spec.name]))
        return spec._replace(dims=(1, *spec.dims[1:])) if model.batches else spec


def _named_file(text: str) -> tuple[str, bytes]:
    name, _, file = text.partition("=")
    if not name or not file:
        raise UsageError(f"Write --input as NAME=FILE, not {quoted(text)}.")
    return name, Path(file).read_bytes()


def _named_shape(text: str) -> tuple[str, Shape]:
    match = re.fullmatch(r"(.+)[=:]([0-9]{1,9}(?:[,x][0-9]{1,9})*)", text)
    shape = tuple(map(int, re.split("[,x]", match[2]))) if match else ()
    if not match or not 0 < math.prod(shape) <= _MAX_ELEMENTS:
        raise UsageError(
            f"Write --shape as NAME=1,3,640,640, with 1 to {_MAX_ELEMENTS} elements in all; "
            f"not {quoted(text)}."
        )
    return match[1], shape


def _fitted(model: Model, spec: TensorSpec, shape: Shape) -> Shape:
    """The shape, if the input takes it. A batch axis of 1 may be left out."""
    whole = (1, *shape) if len(shape) == len(spec.dims) - 1 else shape
    if len(whole) == len(spec.dims) and all(
        wanted in (-1, given) for wanted, given in zip(spec.dims, whole, strict=True)
    ):
        return whole
    raise UsageError(f"{model.name} takes {describe(spec)}, which {list(shape)} does not fit.")


def _takes_a_file(spec: TensorSpec) -> bool:
    """Whether it is one string, or one row of bytes of any length."""
    if not set(spec.dims) <= {-1, 1}:
        return False
    is_a_row = len(spec.dims) in (1, 2) and spec.dims[-1] == -1
    return spec.datatype == "BYTES" or (spec.datatype == "UINT8" and is_a_row)


def _channel_axis(spec: TensorSpec) -> int | None:
    """-1 for pixels as [..., H, W, C], -3 for [..., C, H, W], and None for any other tensor."""
    if len(spec.dims) < 3 or spec.datatype in ("BYTES", "BOOL"):
        return None
    return next((axis for n in _CHANNELS for axis in (-1, -3) if spec.dims[axis] == n), None)


def _from_file(model: Model, spec: TensorSpec, content: bytes) -> RawTensor:
    if not content.startswith(_NPY_START):
        if _takes_a_file(spec):
            return _whole_file(spec, content)
        raise UsageError(f"{model.name} takes {describe(spec)}. Give --input a .npy file for it.")
    try:
        values = np.load(io.BytesIO(content))
    except (ValueError, EOFError) as error:
        raise FileError(f"The .npy file for {spec.name} is unusable: {one_line(error)}") from error
    if (values.dtype.kind in "SU") != (spec.datatype == "BYTES"):
        raise UsageError(f"{model.name} takes {describe(spec)}, but the file has {values.dtype}.")
    return _raw(spec, values.reshape(_fitted(model, spec, values.shape)))


def _whole_file(spec: TensorSpec, content: bytes) -> RawTensor:
    rank = len(spec.dims)
    if spec.datatype == "BYTES":
        return RawTensor.of_bytes(spec.name, content, rank)
    return RawTensor(spec.name, spec.datatype, [1] * (rank - 1) + [len(content)], content)


def _from_image(spec: TensorSpec, image: bytes) -> RawTensor:
    """The file itself, or its RGB pixels, stretched to the input's size."""
    if _takes_a_file(spec):
        return _whole_file(spec, image)
    pixels: Array = as_rgb(image)
    channels_first = _channel_axis(spec) == -3
    last = spec.dims[-3:]
    height, width, channels = (*last[1:], last[0]) if channels_first else last
    size = (width if width > 0 else pixels.shape[1], height if height > 0 else pixels.shape[0])
    pixels = cv2.resize(pixels, size)
    if channels == 1:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    if channels_first:
        pixels = pixels.transpose(2, 0, 1)
    values = pixels / 255 if _is_float(spec) else pixels
    return _raw(spec, np.broadcast_to(values, (*map(abs, spec.dims[:-3]), *values.shape)))


def _made_up(model: Model, spec: TensorSpec) -> RawTensor:
    # The first axis of several is nearly always the batch. Any other free size sets the work.
    shape = (abs(spec.dims[0]), *spec.dims[1:]) if len(spec.dims) > 1 else spec.dims
    if -1 in shape or model.is_detector:
        ways = [f"--input {spec.name}=FILE"]
        if spec.datatype != "BYTES":
            sizes = ",".join("N" if size < 0 else str(size) for size in shape)
            ways.append(f"--shape {spec.name}={sizes} for made-up values")
        if _takes_a_file(spec) or _channel_axis(spec):
            ways.insert(0, "--image FILE")
        raise UsageError(f"{model.name} takes {describe(spec)}. Pass {', or '.join(ways)}.")
    random = np.random.default_rng(0)
    if _is_float(spec):
        return _raw(spec, random.random(shape, np.float32))
    if spec.datatype == "UINT8":
        return _raw(spec, random.integers(0, 256, shape, np.uint8))
    # Other integers are indices, sizes or masks, and 1 is valid as each.
    return _raw(spec, np.full(shape, "x" if spec.datatype == "BYTES" else 1))


def _is_float(spec: TensorSpec) -> bool:
    return spec.datatype.startswith(("FP", "BF"))


def _raw(spec: TensorSpec, values: Array) -> RawTensor:
    if spec.datatype == "BYTES":
        texts = (each.encode() if isinstance(each, str) else each for each in values.flat)
        content = b"".join(RawTensor.of_bytes(spec.name, text).content for text in texts)
    elif spec.datatype == "BF16":  # numpy has no such type; it is the upper half of FP32
        content = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    else:
        content = values.astype(spec.datatype.lower().replace("fp", "float")).tobytes()
    return RawTensor(spec.name, spec.datatype, list(values.shape), content)
