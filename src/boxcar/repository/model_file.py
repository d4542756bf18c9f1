"""Reading a model file, and saying what it is when it is not a usable ONNX graph."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, version_converter

from boxcar.core.errors import ModelError
from boxcar.core.text_file import read_text
from boxcar.families.graph import opset_of

_OLDEST_OPSET = 11
_EXPORT_IT = "Export it to ONNX first"
_NOT_ONNX = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull`."),
    (
        rb"PK\x03\x04.{0,200}(data\.pkl|/data/|constants\.pkl)|\x80[\x02-\x05]",
        f"a PyTorch checkpoint. {_EXPORT_IT}; for Ultralytics: yolo export model=FILE format=onnx",
    ),
    (rb"PK\x03\x04|\x1f\x8b", "an archive. Unpack it, and pass the .onnx file inside."),
    (rb'.{4}\0\0\0\0\{"', f"a safetensors file, which holds weights but no graph. {_EXPORT_IT}."),
    (rb"....TFL3", f"a TensorFlow Lite model. {_EXPORT_IT}."),
    (rb"ftrt|ptrt|..\0\0\{\"", "a TensorRT engine. Pass the ONNX file that it was built from."),
    (rb"\s*<(!doctype|html)", "a web page, as a failed download leaves. Download the raw file."),
    (rb"\xff\xd8\xff|\x89PNG", "an image. Pass it to `boxcar detect`; this takes an ONNX file."),
]


def load_model(path: Path) -> onnx.ModelProto:
    """The graph with all its weights in memory. Messages continue from the file's name."""
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        raise ModelError("it is empty. Copy or download it again.")
    for pattern, what in _NOT_ONNX:
        if re.match(pattern, start, re.DOTALL | re.IGNORECASE):
            raise ModelError(f"it is {what}")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output and opset_of(model)):
        if start[0] == 0x08:  # every ONNX file opens with its IR version
            raise ModelError("it is a truncated or damaged ONNX file. Copy or download it again.")
        raise ModelError(f"it is not an ONNX file. {_EXPORT_IT}.")

    _load_external_data(model, path)
    if opset_of(model) < _OLDEST_OPSET:
        try:
            model = version_converter.convert_version(model, _OLDEST_OPSET)
        except RuntimeError as error:
            raise ModelError(
                f"its opset, {opset_of(model)}, is too old. Export with {_OLDEST_OPSET} or later."
            ) from error
    return model


def external_files(model: onnx.ModelProto) -> set[str]:
    return {
        external_data_helper.ExternalDataInfo(tensor).location
        for tensor in _external_tensors(model)
    }


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = external_data_helper._get_all_tensors(model)
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    """By hand, because onnx refuses the symbolic links that the hub's cache is made of."""
    for tensor in _external_tensors(model):
        where = external_data_helper.ExternalDataInfo(tensor)
        relative = Path(where.location)
        if relative.is_absolute() or ".." in relative.parts:
            raise ModelError(f"it names weights outside its folder: {where.location!r}.")
        try:
            with (path.parent / relative).open("rb") as file:
                file.seek(where.offset or 0)
                tensor.raw_data = file.read(where.length or -1)
        except OSError as error:
            raise ModelError(
                f"its weights are in {where.location}, which cannot be read ({error.strerror}). "
                "Put that file beside it."
            ) from error
        if len(tensor.raw_data) < (where.length or 0):
            raise ModelError(f"its weights file, {where.location}, is truncated. Copy it again.")
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def digest(model: onnx.ModelProto) -> str:
    return hashlib.sha256(serialised(model)).hexdigest()


def serialised(model: onnx.ModelProto) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except Exception as error:  # protobuf's builds disagree on the type
        raise ModelError("it is larger than 2 GiB, which boxcar does not support.") from error


def json_beside(model: Path, name: str) -> dict[str, Any]:
    """A transformers config beside the model, or above the `onnx` folder that holds it."""
    folders = [model.parent, *([model.parent.parent] if model.parent.name == "onnx" else [])]
    for path in (folder / name for folder in folders):
        if path.is_file():
            try:
                content = json.loads(read_text(path))
            except json.JSONDecodeError as error:
                raise ModelError(
                    f"{path} is not valid JSON ({error}). Correct it, or move it away."
                ) from error
            return content if isinstance(content, dict) else {}
    return {}
