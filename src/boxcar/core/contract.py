"""Names that the repository, the steps and the clients agree on."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple


class TensorSpec(NamedTuple):
    """The name, type and shape of a model's input or output."""

    name: str
    datatype: str
    dims: tuple[int, ...]
    """-1 stands for any length."""

    def to_config(self) -> dict[str, Any]:
        return {"name": self.name, "data_type": f"TYPE_{self.datatype}", "dims": self.dims}


DEFAULT_NAME = "detect"
BLANK = "blank"
BLANK_ENSEMBLE = "blank_ensemble"  # calls `blank` three times; `boxcar serve` adds it
STAGED_SUFFIX = ".staged"  # after a detector's name, it calls the staged version
MIN_TILE_SIDE = 64
STEPS = ("preprocess", "detector", "postprocess")
CROPS_STEP = "crops"  # a pipeline's further step, for the crops of tracked objects
TEXT_STEP = "text"  # the further step of a detector with text prompts, which encodes its phrases
TEXT_KEY = f"_{TEXT_STEP}"  # its graph is stored as a second stage's is, under this key

IMAGE = "image"
# What every detector returns. A task may add to them.
OUTPUTS = (
    TensorSpec("boxes", "FP32", (-1, 4)),
    TensorSpec("scores", "FP32", (-1,)),
    TensorSpec("class_ids", "INT32", (-1,)),
    TensorSpec("labels", "STRING", (-1,)),
    TensorSpec("size", "INT32", (2,)),
)
BOXES_TASK = "detect"
# A pipeline's further outputs. Each of its attributes has one too, and text has its scores.
PARENTS, LEFT_OUT, SCORES_SUFFIX = "parents", "left_out", "_scores"
STAGE_MARK = "@"  # in the name of a second stage's model, which no detector's name can hold
# A further output, which a reply has only if its request has this parameter.
TIMING, WANTS_TIMING_PARAMETER = "boxcar_timing", "x-boxcar-wants-timing"

# The tensors between the steps.
PIXELS = "pixels"
GEOMETRY = "geometry"
CANDIDATES = "candidates"  # rows of x1, y1, x2, y2, score, class id and the task's own; best first
BOX_COLUMNS = 6
PHRASE_VECTORS = "boxcar_phrases"  # [phrases, length], from a text encoder
PROTOTYPES = "prototypes"  # [prototypes, height, width], from a segmentation model only
# Readings of the monotonic clock, for `Timing`. The first tensor has the request's arrival, and the
# start and end of decoding. The second has the start and end of inference, and the batch's size.
PREPROCESS_TIMES, DETECTOR_TIMES = "preprocess_times", "detector_times"
FLOOR = "boxcar_floor"  # a CPU graph's input for the lowest score that is wanted
MASK_FLOOR = "boxcar_mask_floor"  # its input for the lowest score that needs a mask
BATCH_AXIS = "boxcar_batch"
MASK_AXES = ("boxcar_mask_height", "boxcar_mask_width")
# No attribute can have one of these names.
OWN_TENSORS = frozenset(
    {
        *(spec.name for spec in OUTPUTS),
        *("masks", "keypoints", "corners", PARENTS, LEFT_OUT, TIMING),
        *(IMAGE, PIXELS, GEOMETRY, CANDIDATES, PROTOTYPES, PREPROCESS_TIMES, DETECTOR_TIMES),
    }
)

# The ensemble's config carries its class names and default options under this parameter, as JSON.
DESCRIPTION = "boxcar"
# `boxcar serve` adds this parameter, which differs between builds that give different answers.
BUILD_ID = "boxcar_build"
# It adds these too, which name the precision and the library that run the detector.
PRECISION, RUNS_ON = "boxcar_precision", "boxcar_runs_on"

# The route at which `boxcar serve` reports each model's state.
STATUS_PATH = "/boxcar/status"
# The ingress passes a request's arrival time to the first step in this, on the monotonic clock.
ARRIVED_PARAMETER = "x-boxcar-arrived"

# A stream asks for only this part of the detector's input to be run: left,top,right,bottom.
WINDOW_PARAMETER = "x-boxcar-window"

# A raw upload has no JSON to carry parameters, so headers with this prefix stand in for them.
OPTION_HEADER_PREFIX = "boxcar-"

OVERLOADED = "The server is overloaded: its queue is full. Try again shortly."

# Triton's own words, on 2.51 and 2.71, for the faults that have no status code to themselves.
# An error may quote a client's text, so check its status first.
NO_SHARED_MEMORY = "Failed to increase the shared memory pool"
FULL_QUEUE = "Exceeds maximum queue size"
UNKNOWN_MODEL = "unknown model"
DEAD_STEP = "Stub process"
_DEAD_WITH_A_LOCK = "Failed to obtain the health mutex"
_PREFIXES = re.compile(
    r"(in ensemble '[^']*', )*"
    r"(Failed to process the request\(s\) for model (instance )?'[^']*', message: )?"
    r"(TritonModelException: )?"
)

CANARY_SECONDS = 10  # between the watchdog's own inferences

HTTP_PORT, GRPC_PORT, METRICS_PORT = 8000, 8001, 8002
GATEWAY_PORT = 5000
LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
DEFAULT_URL = f"http://127.0.0.1:{HTTP_PORT}"


def without_prefixes(error: str) -> str:
    """An error's cause, without what Triton puts before it to say where it arose."""
    return _PREFIXES.sub("", error, count=1)


def is_dead_step(error: str) -> bool:
    """Whether an error says that the request reached a step whose process has died."""
    return without_prefixes(error).startswith((DEAD_STEP, _DEAD_WITH_A_LOCK))


def is_unknown_model(error: str) -> bool:
    """Whether an error says that no model is served under the name."""
    return without_prefixes(error).startswith(f"Request for {UNKNOWN_MODEL}")


def step_name(name: str, step: str) -> str:
    return f"{name}_{step}"


def stage_name(name: str, key: str) -> str:
    return f"{name}{STAGE_MARK}{key}"


def crops_name(name: str) -> str:
    """The model that takes a pipeline's crops. No entry's key starts with an underscore."""
    return stage_name(name, f"_{CROPS_STEP}")


def text_name(name: str) -> str:
    return stage_name(name, TEXT_KEY)


def is_step(model: str) -> bool:
    """Whether a model's name is that of a detector's step, or of a second stage."""
    return STAGE_MARK in model or model.endswith(tuple(f"_{step}" for step in STEPS))


def without_staged(names: Collection[str]) -> list[str]:
    """The names without those of staged versions."""
    staged = {name + STAGED_SUFFIX for name in names}
    return [name for name in names if name not in staged]
