"""Resolving MODEL, as a user writes it, to an ONNX file on disk."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import huggingface_hub
import onnx
from google.protobuf.message import DecodeError
from huggingface_hub import errors as hub_errors
from safetensors.numpy import load_file

from boxcar.build.api import is_pipeline
from boxcar.build.checkpoints.exporters import exporter_for
from boxcar.build.checkpoints.exporting import exported
from boxcar.build.detr_graph import WRITER_VERSION, detr_graph
from boxcar.core.cache import cache_directory, locked
from boxcar.core.errors import ModelError, UsageError, one_line, quoted
from boxcar.core.files import write_atomically
from boxcar.core.telemetry import disable_telemetry
from boxcar.graph.model_file import external_files, serialised

log = logging.getLogger(__name__)

DEFAULT_MODEL = "facebook/detr-resnet-50"
_USUAL_FILES = ("model.onnx", "onnx/model.onnx")
_CHECKPOINTS = (".pt", ".pth", ".ckpt")
_HUB_SECONDS = 10
_CONFIGS = ("config.json", "preprocessor_config.json")


def resolve_model(model: str | PathLike[str] | None, python: str | None = None) -> Path:
    """The model's ONNX file. `python` is the interpreter that exports a checkpoint.

    A checkpoint can run code, so it must be a local one that `model` itself names.
    """
    if model is None or model == f"hf:{DEFAULT_MODEL}":
        return _default_model()
    if isinstance(model, str) and model.startswith("hf:"):
        return _from_hub(model)
    if is_pipeline(model):
        raise UsageError(f"{model} is a pipeline, and one model is needed here. Name its file.")
    path = Path(model).expanduser()
    if path.is_dir():
        found = sorted(str(file.relative_to(path)) for file in path.glob("*.onnx"))
        if not found and (exporter := exporter_for(path)):
            return exported(path.resolve(), exporter, python)
        if not found and (checkpoint := min(path.glob("*.pt*"), default=None)):
            raise ModelError(f"{path} holds no .onnx file. Name its checkpoint: {checkpoint}")
        return path / _only_onnx(found, str(path))
    if not path.is_file():
        hint = "Check the path."
        if re.match(r"https?:", str(model)):
            hint = "Download it first, or name a Hugging Face model as hf:OWNER/REPO/FILE."
        elif re.fullmatch(r"[\w.-]+/[\w-]+", str(model)):
            hint = f"For a Hugging Face model, write hf:{model}."
        raise ModelError(f"There is no file {model}. {hint}")
    exporter = exporter_for(path)
    return exported(path.absolute(), exporter, python) if exporter else path.absolute()


def _default_model() -> Path:
    folder = cache_directory(f"models/detr-resnet-50-v{WRITER_VERSION}")
    path = folder / "detr-resnet-50.onnx"
    with locked(folder):
        if not path.exists():
            log.info("Fetching %s (160 MB) and writing it as ONNX, once.", DEFAULT_MODEL)
            with _hub_failures(DEFAULT_MODEL):
                offline = _files_in(DEFAULT_MODEL)[1]
                config = _download(DEFAULT_MODEL, "config.json", offline).read_bytes()
                weights = load_file(_download(DEFAULT_MODEL, "model.safetensors", offline))
            write_atomically(folder / "config.json", config)
            write_atomically(path, serialised(detr_graph(weights, json.loads(config))))
    return path


def _from_hub(reference: str) -> Path:
    match = re.fullmatch(r"hf:(?://)?([\w.-]+/[\w.-]+)(?:/(.+))?/?", reference)
    if match is None:
        raise UsageError(f"Write a hub model as hf:OWNER/REPO[/FILE], not {quoted(reference)}.")
    repo, file = match.groups()
    if file and file.endswith(_CHECKPOINTS):
        raise UsageError(
            f"{file} is a checkpoint, and loading one can run its author's code. If you trust it, "
            "download it, and pass the local file."
        )
    with _hub_failures(repo):
        listed, offline = _files_in(repo)
        file = file or _only_onnx([name for name in listed if name.endswith(".onnx")], f"hf:{repo}")
        path, folder = _download(repo, file, offline), Path(file).parent
        configs = (str((Path() if folder.name == "onnx" else folder) / name) for name in _CONFIGS)
        weights = (str(folder / name) for name in _weights_files(path))
        for name in (*weights, *(config for config in configs if config in listed)):
            _download(repo, name, offline)
    return path


def _files_in(repo: str) -> tuple[list[str], bool]:
    """The repository's files, and whether they come from the cache because the hub is down."""
    disable_telemetry()  # every use of the hub starts here
    try:
        siblings = huggingface_hub.model_info(repo, timeout=_HUB_SECONDS).siblings
        return [each.rfilename for each in siblings or ()], False
    except hub_errors.RepositoryNotFoundError:
        raise
    except Exception as error:  # noqa: BLE001  # the hub's errors vary by version
        try:
            cached = Path(huggingface_hub.snapshot_download(repo, local_files_only=True))
        except hub_errors.LocalEntryNotFoundError:
            raise error from None
        log.info("The hub does not answer, so %s comes from the cache.", repo)
        return [str(path.relative_to(cached)) for path in cached.rglob("*")], True


def _only_onnx(files: list[str], where: str) -> str:
    if not files:
        fix = "Export the model to ONNX first."
        if where.startswith("hf:"):
            fix = "Download it, and pass its checkpoint or folder."
        raise ModelError(f"{where} holds no .onnx file. {fix}")
    usual = [file for file in files if file in _USUAL_FILES]
    if len(usual or files) > 1:
        raise ModelError(
            f"{where} holds several models. Name one: {where}/{files[0]}, for example."
        )
    return (usual or files)[0]


def _weights_files(path: Path) -> set[str]:
    try:
        return external_files(onnx.load(path, format="protobuf", load_external_data=False))
    except DecodeError:
        return set()  # loading it will raise a clearer error


def _download(repo: str, file: str, offline: bool) -> Path:
    return Path(huggingface_hub.hf_hub_download(repo, file, local_files_only=offline))


@contextmanager
def _hub_failures(repo: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except hub_errors.RepositoryNotFoundError as error:
        raise ModelError(
            f"The hub has no model {repo}, or it is private. Check the name, or set HF_TOKEN."
        ) from error
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
        is_offline = isinstance(error, hub_errors.LocalEntryNotFoundError)
        missing = isinstance(error, hub_errors.EntryNotFoundError) and not is_offline
        fix = "Check the file's name." if missing else "Check the network, or pass a local file."
        raise ModelError(f"Cannot download from {repo}: {one_line(error)} {fix}") from error
