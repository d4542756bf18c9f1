"""What a way to run the graph must say about itself.

Commands list the backends before any extra is installed, so their files import little at the top.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from boxcar.backends.gpus import Gpu
from boxcar.core.contract import CANDIDATES, PIXELS, TensorSpec
from boxcar.core.manifest import Device, Manifest, Precision
from boxcar.steps.runtimes.registry import RUNTIMES
from boxcar.steps.runtimes.runtime import Runtime

if TYPE_CHECKING:
    from boxcar.compiler.passes.base import Pass

Check = Callable[[], None]
"""Loads the detector in a private Triton, and raises ServerError unless its answers are right."""


class Backend(ABC):
    name: ClassVar[str]
    """As `--backend` and the manifest spell it. Backends on different devices may share one."""
    device: ClassVar[Device]
    precisions: ClassVar[tuple[Precision, ...]]
    """The first is the default."""
    trt_accelerator: ClassVar[bool] = False
    runs_in_step: ClassVar[bool] = False
    """Whether boxcar's own step runs the graph, and not one of Triton's backends."""

    @property
    def label(self) -> str:
        """Its name in a benchmark, where no other flag tells backends apart."""
        return self.name

    @abstractmethod
    def config(self, manifest: Manifest, columns: int) -> dict[str, Any]:
        """The fields of the detector's `config.pbtxt` that depend on the backend."""

    def prepare(self, graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> None:  # noqa: B027
        """Puts beside the graph whatever Triton needs to load it on this GPU."""


class CpuBackend(Backend):
    """A library that the detector's Python step calls."""

    device = "cpu"
    runs_in_step = True

    @property
    def runtime(self) -> type[Runtime]:
        return RUNTIMES[self.name]

    @abstractmethod
    def passes(self, folded_input: bool) -> Sequence[Pass]:
        """Edits that help this library alone. `folded_input` says whether `FoldInput` applied."""

    def config(self, manifest: Manifest, columns: int) -> dict[str, Any]:
        pixels = TensorSpec(PIXELS, "UINT8", (-1, -1, 3))
        return {
            "backend": "python",
            "max_batch_size": manifest.batching.max_batch,
            # Ragged, so that images of different shapes share a batch.
            "input": [pixels.to_config() | {"allow_ragged_batch": True}],
            "output": [TensorSpec(CANDIDATES, "FP32", (-1, columns)).to_config()],
            "instance_group": [{"kind": "KIND_CPU", "count": manifest.batching.instances}],
        }


class GpuBackend(Backend):
    """One of Triton's own backends, with a fixed input size."""

    device = "gpu"
    platform: ClassVar[str]

    def config(self, manifest: Manifest, columns: int) -> dict[str, Any]:
        batching, resize = manifest.batching, manifest.resize
        # Triton wants a dynamic first axis of any model that batches, so a batch of 1 is spelt out.
        batch = (1,) if batching.max_batch == 1 else ()
        pixels = TensorSpec(PIXELS, "UINT8", (*batch, resize.height, resize.width, 3))
        candidates = TensorSpec(CANDIDATES, "FP32", (*batch, manifest.candidates, columns))
        return {
            "platform": self.platform,
            "max_batch_size": 0 if batch else batching.max_batch,
            "input": [pixels.to_config()],
            "output": [candidates.to_config()],
            "instance_group": [{"kind": "KIND_GPU", "count": batching.instances}],
        }
