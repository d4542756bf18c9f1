"""Calling a pipeline's models from its last step, which Triton calls BLS."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import numpy as np
import triton_python_backend_utils as pb_utils

from boxcar.core.arrays import Array, Pixels
from boxcar.core.candidates import Candidates, candidates_in
from boxcar.core.contract import (
    CANDIDATES,
    DEAD_STEP,
    FULL_QUEUE,
    NO_SHARED_MEMORY,
    OVERLOADED,
    PIXELS,
    PROTOTYPES,
    is_dead_step,
    stage_name,
)
from boxcar.core.errors import OverloadedError, ServerError
from boxcar.core.futures import in_order
from boxcar.core.manifest import Manifest

_MAX_CALLS = 32  # Triton has this many threads for one step's calls


class Calls:
    """Sends crops to a pipeline's models, and yields their candidates in order.

    Each request has only about one batch of crops in flight, so requests take turns at a model.
    """

    def __init__(
        self, name: str, version: int, manifest: Manifest, count: Callable[[str, int], None]
    ) -> None:
        """`count` is called with a stage's key and the number of crops that it has run."""
        self._name, self._version, self._count = name, version, count
        self._models = manifest.then_models
        self._pool = ThreadPoolExecutor(_MAX_CALLS, "call")

    def __call__(self, key: str, inputs: Iterable[Pixels]) -> Iterator[Candidates]:
        model = self._models[key]
        batching = model.batching
        # A GPU runs a batch as one tensor. A CPU runs each crop by itself, so it gets them singly.
        per_call = batching.max_batch if model.device == "gpu" else 1
        window = min(_MAX_CALLS // 2, batching.instances * batching.max_batch // per_call + 1)
        batches = _in_batches(iter(inputs), per_call)
        first = list(islice(batches, 2))
        if len(first) == 1:  # most often, and it needs no further thread
            yield from self._infer(key, first[0])
            return
        calls = (self._pool.submit(self._infer, key, each) for each in chain(first, batches))
        for answers in in_order(calls, lambda: window):
            yield from answers

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _model_name(self, key: str) -> str:
        return stage_name(self._name, key)

    def _infer(self, key: str, pixels: Array) -> list[Candidates]:
        name = self._model_name(key)
        wanted = [CANDIDATES] if self._models[key].prototypes is None else [CANDIDATES, PROTOTYPES]
        response = pb_utils.InferenceRequest(
            model_name=name,
            model_version=self._version,
            inputs=[pb_utils.Tensor(PIXELS, pixels)],
            requested_output_names=wanted,
            preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU),
        ).exec()
        if response.has_error() and (error := response.error()):
            if FULL_QUEUE in error.message():
                raise OverloadedError(OVERLOADED)
            raise ServerError(self._reason(name, error.message()))
        self._count(key, len(pixels))
        outputs = {each.name(): np.array(each.as_numpy()) for each in response.output_tensors()}
        return candidates_in(outputs, pixels)

    def _reason(self, model: str, error: str) -> str:
        """The message for a failed call.

        For a dead step or full memory it starts with Triton's own words, which make the ingress
        send the request again.
        """
        # Triton 2.51 says that a model is ready even if its process has died.
        if is_dead_step(error) or not self._is_ready(model):
            return f"{DEAD_STEP} '{model}' is gone."
        if NO_SHARED_MEMORY in error:
            return f"{NO_SHARED_MEMORY} for {model}."
        return f"{model}: {error}"

    def _is_ready(self, model: str) -> bool:
        """Asks Triton, because its error for a version that has left differs between releases."""
        try:
            return pb_utils.is_model_ready(model, str(self._version))
        except pb_utils.TritonModelException:  # Triton 2.71 raises for one that is not loaded
            return False


def _in_batches(crops: Iterator[Pixels], size: int) -> Iterator[Array]:
    while batch := list(islice(crops, size)):
        yield np.stack(batch)
