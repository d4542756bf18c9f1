"""The `config.pbtxt` of every model, built from Triton's own schema."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from boxcar.backends.backend import graph_outputs
from boxcar.backends.registry import backend_of
from boxcar.core.contract import (
    BLANK,
    BLANK_ENSEMBLE,
    DESCRIPTION,
    DETECTOR_TIMES,
    GEOMETRY,
    IMAGE,
    PHRASE_VECTORS,
    PIXELS,
    PREPROCESS_TIMES,
    STEPS,
    TIMING,
    TensorSpec,
    crops_name,
    step_name,
    text_name,
)
from boxcar.core.errors import ModelError
from boxcar.core.geometry import Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.timing import Timing
from boxcar.core.whole_image import LINE_PARTS, PART_PLACES
from boxcar.vision.tasks.registry import outputs_of

CONFIG_FILE = "config.pbtxt"
HEADER = "# Written by boxcar. The next build replaces it.\n"

Config = Any  # the generated classes carry no types

# The first image of a batch waits for the last to be decoded, so that batch is small.
_FIRST_STEP_BATCH, _LAST_STEP_BATCH = 4, 8


def _tensor(name: str, datatype: str, *dims: int) -> dict[str, Any]:
    return TensorSpec(name, datatype, dims).to_config()


_TIMING = TensorSpec(TIMING, "FP32", (len(Timing._fields),))
_IMAGE = _tensor(IMAGE, "STRING", 1)
_GEOMETRY = _tensor(GEOMETRY, "FP64", len(Geometry._fields))


def detector_configs(manifest: Manifest, version: int) -> list[Config]:
    """The three steps, a pipeline's other models, and then the ensemble."""
    batching = manifest.batching
    preprocess, _, postprocess = (step_name(manifest.name, step) for step in STEPS)
    found = [spec.to_config() for spec in graph_outputs(manifest)]
    found = [each | {"allow_ragged_batch": True} for each in found]
    images = [_IMAGE] if manifest.then else []  # a pipeline cuts its crops from the image
    configs = [
        schema.ModelConfig(
            name=preprocess,
            input=[_IMAGE],
            output=[_tensor(PIXELS, "UINT8", -1, -1, 3), _GEOMETRY],
            max_batch_size=1,
            **_python(batching.preprocess_instances),
        ),
        _detector(manifest),
        schema.ModelConfig(
            name=postprocess,
            input=[*found, _GEOMETRY, *images],
            output=_outputs(manifest),
            max_batch_size=1,
            **_python(batching.postprocess_instances),
        ),
        *(_stage(name, each) for name, each in manifest.graphs().items() if each is not manifest),
        *([_crops(manifest)] if manifest.then else []),
        _ensemble(manifest, version),
    ]
    _pass_times(configs, 0, PREPROCESS_TIMES)
    if backend_of(manifest).runs_in_step:
        _pass_times(configs, 1, DETECTOR_TIMES)
    if manifest.text_encoder_sha256:
        _add_text_encoder(configs, manifest, version)
    if manifest.reads_in_parts:
        _pass_line_parts(configs)
    for config in configs:
        pin_versions(config, [version])
    return configs


def _add_text_encoder(configs: list[Config], manifest: Manifest, version: int) -> None:
    """Adds a step that encodes the request's phrases while the detector runs.

    It reads only the request's parameters. Its input makes it wait until the image is accepted.
    """
    vectors, name = _tensor(PHRASE_VECTORS, "FP32", -1, -1), text_name(manifest.name)
    step = schema.ModelConfig(
        name=name, input=[_GEOMETRY], output=[vectors], max_batch_size=1, **_python(1)
    )
    configs.insert(-1, step)
    configs[2].input.add(**vectors, allow_ragged_batch=True)
    wiring = configs[-1].ensemble_scheduling.step
    wiring[2].input_map[PHRASE_VECTORS] = PHRASE_VECTORS
    wiring.add(
        model_name=name,
        model_version=version,
        input_map={GEOMETRY: GEOMETRY},
        output_map={PHRASE_VECTORS: PHRASE_VECTORS},
    )


def _pass_times(configs: Sequence[Config], source: int, name: str) -> None:
    """Wires a tensor of three clock readings from one step to the last."""
    producer, consumer, wiring = configs[source], configs[2], configs[-1].ensemble_scheduling.step
    producer.output.add(**_tensor(name, "FP64", *((3,) if producer.max_batch_size else (1, 3))))
    consumer.input.add(**_tensor(name, "FP64", 3), optional=True)
    wiring[source].output_map[name] = wiring[2].input_map[name] = name


def _pass_line_parts(configs: Sequence[Config]) -> None:
    """Wires the parts of an image that a reader gets from the first step to the last."""
    wiring = configs[-1].ensemble_scheduling.step
    for each in (_tensor(LINE_PARTS, "UINT8", -1, -1, 3), _tensor(PART_PLACES, "FP64", -1, 5)):
        name = each["name"]
        configs[0].output.add(**each)
        configs[2].input.add(**each, allow_ragged_batch=True)
        wiring[0].output_map[name] = wiring[2].input_map[name] = name


def for_versions(config: Config, versions: Sequence[int]) -> Config:
    """A copy that loads just these versions."""
    pinned = copy.deepcopy(config)
    pin_versions(pinned, sorted(versions))
    return pinned


def without_queue_limit(config: Config) -> Config:
    """A copy for a model whose queue is bounded before Triton.

    With a limit, Triton's batcher can miss that an instance is free, and sleep for 500 ms.
    """
    unlimited = copy.deepcopy(config)
    if config.max_batch_size > 1:
        unlimited.dynamic_batching.ClearField("default_queue_policy")
    elif config.HasField("dynamic_batching"):
        unlimited.ClearField("dynamic_batching")
    return unlimited


def behind_ingress(configs: Sequence[Config]) -> list[Config]:
    """A detector's configs, for a Triton whose requests the ingress checks, bounds and resends.

    The first and last step then take the requests that wait in one call, which costs less for
    each. Without the ingress, one request could fail the others in such a call.
    """
    changed = list(map(without_queue_limit, configs))
    for step, max_batch in ((changed[0], _FIRST_STEP_BATCH), (changed[2], _LAST_STEP_BATCH)):
        step.max_batch_size = max_batch
        step.dynamic_batching.SetInParent()
    return changed


def can_share_configs(first: Sequence[Config], second: Sequence[Config]) -> bool:
    """Whether two versions of a detector can both run under the configs of either's steps."""
    if [each.name for each in first] != [each.name for each in second]:
        return False
    graphs = zip((first[1], *first[3:-1]), (second[1], *second[3:-1]), strict=True)
    same_tensors = (first[2].input, first[2].output) == (second[2].input, second[2].output)
    return same_tensors and all(_can_share(mine, theirs) for mine, theirs in graphs)


def _can_share(mine: Config, theirs: Config) -> bool:
    engine = ("platform", "optimization", "default_model_filename", "cc_model_filenames")
    same = all(getattr(mine, key) == getattr(theirs, key) for key in (*engine, "input", "output"))
    return same and (not mine.platform or mine.max_batch_size == theirs.max_batch_size)


def blank_config() -> Config:
    return schema.ModelConfig(
        name=BLANK,
        input=[_tensor("INPUT", "STRING", -1)],
        output=[_tensor("OUTPUT", "STRING", -1)],
        **_python(1),
    )


def blank_ensemble_config() -> Config:
    blank = blank_config()
    steps = [
        {"model_name": BLANK, "model_version": -1}
        | {"input_map": {"INPUT": source}, "output_map": {"OUTPUT": target}}
        for source, target in pairwise(("INPUT", "first", "second", "OUTPUT"))
    ]
    return schema.ModelConfig(
        name=BLANK_ENSEMBLE,
        platform="ensemble",
        input=blank.input,
        output=blank.output,
        ensemble_scheduling={"step": steps},
    )


def pin_versions(config: Config, versions: Sequence[int]) -> None:
    """Makes Triton load only these versions, so that a new folder changes nothing by itself."""
    config.version_policy.specific.versions[:] = versions


def config_text(config: Config) -> str:
    return HEADER + str(text_format.MessageToString(config, use_short_repeated_primitives=True))


def read_config(model_directory: Path) -> Config:
    path = model_directory / CONFIG_FILE
    try:
        return copy.deepcopy(_parsed(path.read_text(encoding="utf-8-sig")))
    except (OSError, UnicodeDecodeError, text_format.ParseError) as error:
        raise ModelError(f"Cannot read {path}: {error}. Correct it, or build again.") from error


@lru_cache(maxsize=256)  # a server reads each detector's config every second
def _parsed(text: str) -> Config:
    return text_format.Parse(text, schema.ModelConfig())


def _python(instances: int) -> dict[str, Any]:
    return {"backend": "python", "instance_group": [{"kind": "KIND_CPU", "count": instances}]}


def _outputs(manifest: Manifest) -> list[dict[str, Any]]:
    return [spec.to_config() for spec in (*outputs_of(manifest), _TIMING)]


def _detector(manifest: Manifest) -> Config:
    fields = backend_of(manifest).config(manifest)
    batching = manifest.batching
    delay = round(batching.max_queue_delay_ms * 1000) if batching.max_batch > 1 else 0
    fields["dynamic_batching"] = {
        "max_queue_delay_microseconds": delay,
        "default_queue_policy": {"max_queue_size": batching.max_queue},
    }
    return schema.ModelConfig(name=step_name(manifest.name, "detector"), **fields)


def _stage(name: str, model: Manifest) -> Config:
    """A second stage's config. Its queue needs no limit, as the last step sends only so many."""
    config = without_queue_limit(_detector(model))
    config.name = name
    return config


def _crops(manifest: Manifest) -> Config:
    """The model that takes the crops of tracked objects, and calls the second stages."""
    return schema.ModelConfig(
        name=crops_name(manifest.name),
        input=[_IMAGE],
        output=[spec.to_config() for spec in outputs_of(manifest)],
        **_python(math.ceil(manifest.batching.postprocess_instances / 2)),
    )


def _ensemble(manifest: Manifest, version: int) -> Config:
    name = manifest.name
    description = {
        "family": manifest.family,
        "task": manifest.served_task,
        "defaults": asdict(manifest.defaults),
        "max_image_bytes": manifest.limits.max_image_bytes,
        "labels": manifest.labels,
        # No detector sets `nearest`.
        "resize": {k: value for k, value in asdict(manifest.resize).items() if k != "nearest"},
        "at_once": manifest.batching.instances * manifest.batching.max_batch,
    } | ({"then": list(map(asdict, manifest.then))} if manifest.then else {})
    description |= {"prompts": True} if manifest.text_encoder_sha256 else {}
    images = [IMAGE] if manifest.then else []
    found = [spec.name for spec in graph_outputs(manifest)]
    wiring: Mapping[str, tuple[Sequence[str], Sequence[str]]] = {
        "preprocess": ([IMAGE], [PIXELS, GEOMETRY]),
        "detector": ([PIXELS], found),
        "postprocess": ([*found, GEOMETRY, *images], [each["name"] for each in _outputs(manifest)]),
    }
    steps = [
        {
            "model_name": step_name(name, step),
            "model_version": version,  # so that old labels never meet new weights
            "input_map": {tensor: tensor for tensor in inputs},
            "output_map": {tensor: tensor for tensor in outputs},
        }
        for step, (inputs, outputs) in wiring.items()
    ]
    return schema.ModelConfig(
        name=name,
        platform="ensemble",
        input=[_IMAGE],
        output=_outputs(manifest),
        parameters={DESCRIPTION: schema.ModelParameter(string_value=json.dumps(description))},
        ensemble_scheduling={"step": steps},
    )
