"""Reading a model file, and saying what it is when it is not a usable ONNX graph."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx import external_data_helper, version_converter
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from boxcar.core.errors import ModelError
from boxcar.core.text_file import read_text
from boxcar.graph.nodes import opset_of

_MIN_OPSET = 11
_EXPORT_IT = "Export it to ONNX first"
_NOT_ONNX = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull`."),
    (
        rb"PK\x03\x04.{0,200}(data\.pkl|/data/|constants\.pkl)|\x80[\x02-\x05]",
        "a PyTorch checkpoint that is truncated, very old, or not a local file. Copy it again, or "
        "export it to ONNX.",
    ),
    (rb"PK\x03\x04|\x1f\x8b", "an archive. Unpack it, and pass the .onnx file inside."),
    (rb'.{4}\0\0\0\0\{"', "a safetensors file, with no graph. Pass its transformers folder."),
    (rb"....TFL3", f"a TensorFlow Lite model. {_EXPORT_IT}."),
    (rb"ftrt|ptrt|..\0\0\{\"", "a TensorRT engine. Pass the ONNX file that it was built from."),
    (rb"\s*<(!doctype|html)", "a web page, as a failed download leaves. Download the raw file."),
    (rb"\xff\xd8\xff|\x89PNG", "an image. Pass it to `boxcar detect`; this takes an ONNX file."),
]


def load_model(path: Path) -> ir.Model:
    """Loads a graph with all its weights.

    An error's message is a clause, to follow the file's name.
    """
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
    if not (model.graph.node and model.graph.output and model.opset_import):
        if start[0] == 0x08:  # every ONNX file opens with its IR version
            raise ModelError("it is a truncated or damaged ONNX file. Copy or download it again.")
        raise ModelError(f"it is not an ONNX file. {_EXPORT_IT}.")

    _load_external_data(model, path)
    try:
        loaded = ir.from_proto(model)
    except ir.serde.SerdeError as error:
        cause = error
        while isinstance(cause.__cause__, ir.serde.SerdeError):
            cause = cause.__cause__
        reason = " ".join(str(cause.__cause__ or cause).split())[:200]
        raise ModelError(f"its graph is not valid ({reason}). Export it again.") from error
    with suppress(ValueError):  # a cycle, which the runtime will refuse
        loaded.graph.sort()  # FP16 converters leave their casts at the end
    loaded = in_opset(loaded, _MIN_OPSET)
    # Old files list every weight as an input too, which version 4 made needless.
    loaded.ir_version = max(loaded.ir_version, 4)
    return RemoveInitializersFromInputsPass()(loaded).model


def in_opset(model: ir.Model, oldest: int) -> ir.Model:
    """The model itself, or a converted copy if its opset is older than this."""
    if opset_of(model) >= oldest:
        return model
    try:
        return ir.from_proto(version_converter.convert_version(ir.to_proto(model), oldest))
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ModelError(
            f"its opset, {opset_of(model)}, is too old. Export with {oldest} or later."
        ) from error


def external_files(model: onnx.ModelProto) -> set[str]:
    return {
        external_data_helper.ExternalDataInfo(tensor).location
        for tensor in _external_tensors(model)
    }


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = external_data_helper._get_all_tensors(model)
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    """Loads weights from beside the graph. onnx itself refuses the links in the hub's cache."""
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


def digest(model: ir.Model) -> str:
    return hashlib.sha256(serialised(model)).hexdigest()


def read_built(path: Path) -> ir.Model:
    """Loads a graph that boxcar wrote itself."""
    return ir.from_proto(onnx.load(path))


def serialised(model: ir.Model) -> bytes:
    proto = ir.to_proto(model)
    try:
        return bytes(proto.SerializeToString())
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
