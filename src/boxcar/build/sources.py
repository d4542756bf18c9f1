"""Resolving MODEL, as a user writes it, to an ONNX file on disk."""

import json
import logging
import re
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from safetensors.numpy import load_file

from boxcar.build.api import is_pipeline
from boxcar.build.checkpoints.exporters import exporter_for, is_transformers_folder
from boxcar.build.checkpoints.exporting import exported
from boxcar.build.checkpoints.interpreter import interpreter_for
from boxcar.build.checkpoints.transformers_kinds import (
    PROCESSOR_FILES,
    Config,
    config_in,
    transformers_exporter,
)
from boxcar.build.detr_graph import WRITER_VERSION, detr_graph
from boxcar.build.hub import HubRepository
from boxcar.build.prompts.owl_folder import written_from
from boxcar.core.cache import cache_directory, locked
from boxcar.core.errors import ModelError, UsageError, quoted
from boxcar.core.files import write_atomically
from boxcar.families.detectors import owl
from boxcar.graph.model_file import external_files, serialised

log = logging.getLogger(__name__)

DEFAULT_MODEL = "facebook/detr-resnet-50"
_USUAL_FILES = ("model.onnx", "onnx/model.onnx")
_PICKLE = re.compile(r".*(\.pt|\.pth|\.ckpt|pytorch_model[^/]*\.bin)")
_CONFIGS = ("config.json", "preprocessor_config.json")
_SAFETENSORS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZER_FILE = re.compile(r"(tokenizer\w*|vocab|special_tokens_map)\.json|merges\.txt")
_MAX_GRAPH_BYTES = 2**31


def resolve_model(model: str | PathLike[str] | None, python: str | None = None) -> Path:
    """The model's ONNX file. `python` is the interpreter that exports a checkpoint.

    A checkpoint can run code, so it must be a local one that `model` itself names.
    """
    if model is None or model == f"hf:{DEFAULT_MODEL}":
        return _default_model()
    if isinstance(model, str) and model.startswith("hf:"):
        return _from_hub(model, python)
    if is_pipeline(model):
        raise UsageError(f"{model} is a pipeline, and one model is needed here. Name its file.")
    path = Path(model).expanduser()
    if path.is_dir():
        found = sorted(str(file.relative_to(path)) for file in path.glob("*.onnx"))
        if not found and is_transformers_folder(path):
            return _from_transformers(path.resolve(), path.resolve().name, str(path), python)
        if not found and (checkpoint := min(path.glob("*.pt*"), default=None)):
            raise ModelError(f"{path} holds no .onnx file. Name its checkpoint: {checkpoint}")
        if not found:
            raise ModelError(f"{path} holds no .onnx file. Export the model to ONNX first.")
        return path / _only_onnx(found, str(path))
    if not path.is_file():
        hint = "Check the path."
        if re.match(r"https?:", str(model)):
            hint = "Download it first, or name a Hugging Face model as hf:OWNER/REPO/FILE."
        elif re.fullmatch(r"[\w.-]+/[\w-]+", str(model)):
            hint = f"For a Hugging Face model, write hf:{model}."
        raise ModelError(f"There is no file {model}. {hint}")
    exporter = exporter_for(path)
    return exported(path.absolute(), path.stem, exporter, python) if exporter else path.absolute()


def _from_transformers(folder: Path, name: str, where: str, python: str | None) -> Path:
    """A transformers folder, local or downloaded, as NAME.onnx. `where` names it in errors."""
    config = config_in(folder, where)
    if config.get("model_type") in owl.MODEL_TYPES:
        return written_from(folder, name)
    exporter = transformers_exporter(config, [file.name for file in folder.iterdir()], where)
    return exported(folder, name, exporter, python)


def _default_model() -> Path:
    folder = cache_directory(f"models/detr-resnet-50-v{WRITER_VERSION}")
    path = folder / "detr-resnet-50.onnx"
    with locked(folder):
        if not path.exists():
            log.info("Fetching %s (160 MB) and writing it as ONNX, once.", DEFAULT_MODEL)
            hub = HubRepository.named(DEFAULT_MODEL)
            config = hub.download("config.json").read_bytes()
            weights = load_file(hub.download(_SAFETENSORS))
            write_atomically(folder / "config.json", config)
            write_atomically(path, serialised(detr_graph(weights, json.loads(config))))
    return path


def _from_hub(reference: str, python: str | None) -> Path:
    match = re.fullmatch(r"hf:(?://)?([\w.-]+/[\w.-]+)(?:/(.*?))?/*", reference)
    if match is None:
        raise UsageError(f"Write a hub model as hf:OWNER/REPO[/FILE], not {quoted(reference)}.")
    repo, inside = match.groups("")
    if _PICKLE.fullmatch(inside):
        raise UsageError(
            f"{inside} is a checkpoint, and loading one can run its author's code. If you trust "
            "it, download it, and pass the local file."
        )
    hub = HubRepository.named(repo)
    folder, _, file = inside.rpartition("/")
    if file in (_SAFETENSORS, _SHARD_INDEX):
        inside = folder
    elif inside and not hub.files_in(inside):
        if file.endswith(".safetensors"):
            raise UsageError(f"{file} has no graph. Name its folder: {_reference(hub, folder)}")
        return _downloaded_onnx(hub, inside)
    elif graphs := [name for name in hub.files_in(inside) if name.endswith(".onnx")]:
        return _downloaded_onnx(hub, str(Path(inside, _only_onnx(graphs, _reference(hub, inside)))))
    snapshot = _downloaded_transformers(hub, inside, python)
    return _from_transformers(snapshot, Path(repo).name, _reference(hub, inside), python)


def _reference(hub: HubRepository, folder: str) -> str:
    return f"hf:{Path(hub.name, folder)}"


def _downloaded_onnx(hub: HubRepository, file: str) -> Path:
    path, folder = hub.download(file), Path(file).parent
    configs = (str((Path() if folder.name == "onnx" else folder) / name) for name in _CONFIGS)
    weights = (str(folder / name) for name in _weights_files(path))
    for name in (*weights, *(config for config in configs if config in hub.files)):
        hub.download(name)
    return path


def _downloaded_transformers(hub: HubRepository, inside: str, python: str | None) -> Path:
    """Downloads a model's configs and safetensors. Any refusal comes before the weights do."""
    files, where = hub.files_in(inside), _reference(hub, inside)
    if "config.json" not in files or not files.keys() & {_SAFETENSORS, _SHARD_INDEX}:
        raise ModelError(f"{where} holds no .onnx file, {_why_no_safetensors(hub, inside)}")
    folder = hub.download(inside, "config.json").parent
    config = config_in(folder, where)
    needs_exporter = config.get("model_type") not in owl.MODEL_TYPES
    exporter = transformers_exporter(config, files, where) if needs_exporter else None
    weights = [_SAFETENSORS]
    if _SAFETENSORS not in files:
        weights = _shards_in(hub.download(inside, _SHARD_INDEX), where)
    size = sum(files.get(name, 0) for name in weights)
    _check_size(config, size, where)
    # Weights that any revision has brought may have their export in the cache already.
    revisions = folder.parents[len(Path(inside).parts)].iterdir()
    if not any((revision / inside / weights[0]).exists() for revision in revisions):
        if exporter:
            interpreter_for(exporter, python)
        log.info("Fetching %s%s, once.", where, f" ({size / 1e6:.0f} MB)" if size else "")
    small = (name for name in files if name in PROCESSOR_FILES or _TOKENIZER_FILE.fullmatch(name))
    for name in (*small, *weights):
        hub.download(inside, name)
    return folder


def _why_no_safetensors(hub: HubRepository, inside: str) -> str:
    files = hub.files_in(inside)
    if hub.is_offline:
        return "nor safetensors, in the cache. Try again when the hub can be reached."
    if nested := sorted(name for name in files if name.endswith(f"/{_SAFETENSORS}")):
        example = _reference(hub, str(Path(inside, nested[0]).parent))
        return f"and its safetensors are in folders. Name one: {example}, for example."
    if pickle := min(filter(_PICKLE.fullmatch, files), default=None):
        return (
            f"and loading its {pickle} can run its author's code. If you trust it, download it, "
            "and pass the local checkpoint or folder."
        )
    return f"nor a config.json with a {_SAFETENSORS}. Export the model to ONNX first."


def _shards_in(index: Path, where: str) -> list[str]:
    """The files that an index names. transformers would unpickle any that is not safetensors."""
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if shards and all(re.fullmatch(r"[\w.-]+\.safetensors", name) for name in shards):
            return shards
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise ModelError(f"The {index.name} of {where} is not a list of safetensors files beside it.")


def _check_size(config: Config, size: int, where: str) -> None:
    if "text_config" in config:  # only a part of its weights goes into the graph
        return
    if "16" in str(config.get("dtype") or config.get("torch_dtype")):
        size *= 2
    if size > _MAX_GRAPH_BYTES:
        raise ModelError(
            f"{where} has {size / 2**30:.1f} GiB of weights in FP32, and boxcar supports 2 GiB. "
            "Choose a smaller model."
        )


def _only_onnx(files: list[str], where: str) -> str:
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
