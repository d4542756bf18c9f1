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
    NO_SHARED_MEMORY,
    PIXELS,
    PROTOTYPES,
    is_dead_step,
    stage_name,
)
from boxcar.core.errors import ServerError
from boxcar.core.futures import in_order
from boxcar.core.manifest import Manifest

_AT_ONCE = 32  # Triton has this many threads for one step's calls


class Calls:
    """Each request has only a batch of crops under way, so requests take turns at a model."""

    def __init__(
        self, name: str, version: int, manifest: Manifest, count: Callable[[str, int], None]
    ) -> None:
        """`count` is told of the crops that each stage's model has run."""
        self._name, self._version, self._count = name, version, count
        self._models = manifest.then_models
        self._pool = ThreadPoolExecutor(_AT_ONCE, "call")

    def __call__(self, key: str, inputs: Iterable[Pixels]) -> Iterator[Candidates]:
        model, crops = self._models[key], iter(inputs)
        batching = model.batching
        # A GPU runs a batch as one tensor. A CPU runs its crops apart, and takes them singly.
        together = batching.max_batch if model.device == "gpu" else 1
        window = min(_AT_ONCE // 2, batching.instances * batching.max_batch // together + 1)
        batches = map(np.stack, iter(lambda: list(islice(crops, together)), []))
        first = list(islice(batches, 2))
        if len(first) == 1:  # most often, and it needs no further thread
            yield from self._infer(key, first[0])
            return
        calls = (self._pool.submit(self._infer, key, each) for each in chain(first, batches))
        for answers in in_order(calls, lambda: window):
            yield from answers

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _infer(self, key: str, pixels: Array) -> list[Candidates]:
        name, has_masks = stage_name(self._name, key), self._models[key].prototypes is not None
        response = pb_utils.InferenceRequest(
            model_name=name,
            model_version=self._version,
            inputs=[pb_utils.Tensor(PIXELS, pixels)],
            requested_output_names=[CANDIDATES, PROTOTYPES][: 1 + has_masks],
            preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU),
        ).exec()
        if response.has_error() and (error := response.error()):
            raise ServerError(self._reason(name, error.message()))
        self._count(key, len(pixels))
        outputs = {each.name(): np.array(each.as_numpy()) for each in response.output_tensors()}
        return candidates_in(outputs, pixels)

    def _reason(self, model: str, error: str) -> str:
        """Why a call failed. The ingress sends a request again if that starts with Triton's words
        for a dead step or for full memory.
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
