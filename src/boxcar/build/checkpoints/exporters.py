"""The frameworks whose checkpoints can be exported, and recognising which one wrote a file."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from boxcar.core.errors import ModelError

_MAX_PICKLE_BYTES = 2**24  # it holds names and structure. The weights are other members
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


class Exporter(NamedTuple):
    """A framework that can export its own checkpoints as ONNX."""

    package: str
    command: str
    """A command that the package installs. The interpreter beside it has the package."""
    requirements: str
    """What to give pip, to have all that an export needs."""
    signature: bytes | None = None
    """A pattern in the pickle of its checkpoints."""
    arguments: tuple[str, ...] = ()
    """What its script takes after the two paths."""

    @property
    def script(self) -> Path:
        return Path(__file__).parent / "scripts" / f"export_{self.package}.py"


TRANSFORMERS = Exporter("transformers", "transformers", "transformers torch timm onnx")
_OF_PICKLES = (
    Exporter("ultralytics", "yolo", "ultralytics onnx onnxslim onnxruntime", rb"ultralytics\.nn\."),
    Exporter("rfdetr", "rfdetr", "'rfdetr[onnx]'", rb"enc_out_class_embed"),
)


def is_transformers_folder(folder: Path) -> bool:
    has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHTS)
    return has_weights and (folder / "config.json").is_file()


def exporter_for(path: Path) -> Exporter | None:
    """The exporter of a checkpoint. None if the file is not one.

    It only searches a pickle's bytes, so nothing in the file runs.
    """
    if (pickle := _pickle_in(path)) is None:
        return None
    for exporter in _OF_PICKLES:
        if exporter.signature and re.search(exporter.signature, pickle):
            return exporter
    if b"models.yolo" in pickle:
        raise ModelError(
            f"{path.name} is from a YOLOv5 or v7 repository, and only that one's code can load it. "
            "Run its export.py, and pass the ONNX file."
        )
    raise ModelError(
        f"{path.name} is a PyTorch checkpoint of neither Ultralytics nor RF-DETR. Export it to "
        "ONNX with the code that trained it."
    )


def _pickle_in(path: Path) -> bytes | None:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("/data.pkl"):
                with archive.open(name) as member:
                    return member.read(_MAX_PICKLE_BYTES)
    return None
