"""The interface of a backend, which is one way to run the graph.

Commands list the backends before any extra is installed, so their files import little at the top.
"""

from __future__ import annotations

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from boxcar.backends.engines.engine import Check, Engine
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.native_triton import has_triton_backend, native_triton
from boxcar.core.contract import CANDIDATES, PIXELS, PROTOTYPES, TensorSpec
from boxcar.core.manifest import Device, Manifest, Precision
from boxcar.steps.runtimes.registry import RUNTIMES
from boxcar.steps.runtimes.runtime import Runtime

if TYPE_CHECKING:
    import onnx_ir as ir

    from boxcar.compiler.passes.base import Pass


def graph_outputs(
    manifest: Manifest, batch: tuple[int, ...] = (), fixed: bool = False
) -> list[TensorSpec]:
    """The outputs of a detector's graph. If `fixed`, they have the lengths of a full-size input."""
    rows = manifest.candidates if fixed else -1
    outputs = [TensorSpec(CANDIDATES, "FP32", (*batch, rows, manifest.columns))]
    if manifest.prototypes:
        dims = manifest.prototypes if fixed else (manifest.prototypes[0], -1, -1)
        outputs.append(TensorSpec(PROTOTYPES, "FP32", (*batch, *dims)))
    return outputs


class Backend(ABC):
    """One way to run a detector's graph: a library, on a kind of device.

    A backend holds no state, and `registry.py` has one object of each. The build asks it for the
    detector's config. The server and `boxcar doctor` ask whether it is installed, and have a GPU
    backend prepare an engine.
    """

    name: ClassVar[str]
    """The name in `--backend` and the manifest. Backends on different devices may share one."""
    device: ClassVar[Device]
    precisions: ClassVar[tuple[Precision, ...]]
    """The precisions that it supports. The first is the default."""
    trt_accelerator: ClassVar[bool] = False
    runs_in_step: ClassVar[bool] = False
    """Whether boxcar's own step runs the graph, and not one of Triton's backends."""
    needs_plan: ClassVar[bool] = False
    """Whether a bare Triton loads a TensorRT plan, and not the graph."""

    @property
    def label(self) -> str:
        """Its name in reports. Unlike `name`, it differs between the backends of one device."""
        return self.name

    @abstractmethod
    def config(self, manifest: Manifest) -> dict[str, Any]:
        """The fields of the detector's `config.pbtxt` that depend on the backend."""

    @abstractmethod
    def missing(self) -> str | None:
        """Says what is not installed for this backend, and how to get it. It needs no device."""

    def for_graph(self, model: ir.Model, precision: Precision) -> Backend:
        """Returns this backend, or the one that takes over a graph that it cannot run."""
        return self


class CpuBackend(Backend):
    """A backend whose library is called by the detector's Python step."""

    device = "cpu"
    runs_in_step = True
    library: ClassVar[str]

    @property
    def runtime(self) -> type[Runtime]:
        return RUNTIMES[self.name]

    @abstractmethod
    def passes(self, folded_input: bool) -> Sequence[Pass]:
        """Edits that help this library alone. `folded_input` says whether `FoldInput` applied."""

    def config(self, manifest: Manifest) -> dict[str, Any]:
        pixels = TensorSpec(PIXELS, "UINT8", (-1, -1, 3))
        return {
            "backend": "python",
            "max_batch_size": manifest.batching.max_batch,
            # Ragged, so that images of different shapes share a batch.
            "input": [pixels.to_config() | {"allow_ragged_batch": True}],
            "output": [spec.to_config() for spec in graph_outputs(manifest)],
            "instance_group": [{"kind": "KIND_CPU", "count": manifest.batching.instances}],
        }

    def missing(self) -> str | None:
        if importlib.util.find_spec(self.name):
            return None
        return f"{self.library} is not installed. In the checkout, run: pip install '.[server]'"


class GpuBackend(Backend):
    """A backend with a fixed input size, whose engine is built on the GPU that will run it."""

    device = "gpu"

    @abstractmethod
    def prepare(self, graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> Engine:
        """Puts a checked engine for this kind of GPU beside the graph, or raises `ServerError`."""

    @abstractmethod
    def libraries(self, gpu: Gpu) -> str:
        """Names its libraries and their versions. Raises `ServerError` if they do not start."""

    @abstractmethod
    def configure(
        self, config: Any, graph: Path, manifest: Manifest, engines: Mapping[Gpu, Engine]
    ) -> None:
        """Edits the detector's config, so that Triton loads these engines.

        Triton sees only these GPUs, in this order. Each runs the manifest's number of instances.
        """

    def config(self, manifest: Manifest) -> dict[str, Any]:
        max_batch, resize = manifest.batching.max_batch, manifest.resize
        # A model that batches must have a dynamic first axis. So one with a fixed batch of 1 is
        # declared not to batch, and that axis becomes a part of its shapes.
        batch = (1,) if max_batch == 1 else ()
        pixels = TensorSpec(PIXELS, "UINT8", (*batch, resize.height, resize.width, 3))
        outputs = graph_outputs(manifest, batch, fixed=True)
        return {
            "max_batch_size": 0 if batch else max_batch,
            "input": [pixels.to_config()],
            "output": [spec.to_config() for spec in outputs],
        }


class TritonGpuBackend(GpuBackend):
    """One of Triton's own backends, which the embedded Triton lacks."""

    platform: ClassVar[str]

    def config(self, manifest: Manifest) -> dict[str, Any]:
        instances = [{"kind": "KIND_GPU", "count": manifest.batching.instances}]
        own = {"platform": self.platform, "instance_group": instances}
        return super().config(manifest) | own

    def configure(
        self, config: Any, graph: Path, manifest: Manifest, engines: Mapping[Gpu, Engine]
    ) -> None:
        (group,) = config.instance_group
        group.count, group.gpus[:] = manifest.batching.instances, range(len(engines))

    def missing(self) -> str | None:
        if native_triton() is None:
            return (
                f"The embedded Triton has no {self.name} backend. Use the container (docker "
                "compose --profile gpu up), or --backend onnxruntime-gpu from the 'gpu' extra."
            )
        if not has_triton_backend(self.name):
            return f"This Triton has no {self.name} backend. Use NVIDIA's full -py3 image."
        return None
