"""Builds one TensorRT plan, in a process of its own.

Its arguments are either `version`, or GRAPH PLAN MAX_BATCH.

Progress and TensorRT's own log go to stdout, and the reason for a failure to stderr.
"""

import sys
import time
from pathlib import Path
from typing import Any

from boxcar.backends.tensorrt.bindings import import_tensorrt, profile_batches

_PROGRESS_SECONDS = 5


def progress_monitor(trt: Any) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}
            self.shown_at = 0.0

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.steps[phase_name] = num_steps

        def phase_finish(self, phase_name: str) -> None:
            self.steps.pop(phase_name, None)

        def step_complete(self, phase_name: str, step: int) -> bool:
            if time.monotonic() - self.shown_at > _PROGRESS_SECONDS:
                self.shown_at = time.monotonic()
                print(f"{phase_name}, step {step + 1} of {self.steps.get(phase_name)}", flush=True)
            return True

    return Monitor()


def build(trt: Any, graph: Path, plan: Path, max_batch: int) -> None:
    logger = trt.Logger(trt.Logger.Severity.WARNING)
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    # Precision comes from the graph. That is a choice in TensorRT 10, and the only way in 11.
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        sys.exit(str(parser.get_error(0)))

    config = builder.create_builder_config()
    config.progress_monitor = monitor = progress_monitor(trt)  # noqa: F841  # must outlive the build
    pixels = network.get_input(0)
    batch_axis, *sides = pixels.shape
    if batch_axis < 0:  # dynamic
        profile = builder.create_optimization_profile()
        profile.set_shape(pixels.name, *((batch, *sides) for batch in profile_batches(max_batch)))
        config.add_optimization_profile(profile)
    serialised = builder.build_serialized_network(network, config)
    if serialised is None:
        sys.exit("the builder found no way to run the graph.")
    plan.write_bytes(serialised)


def main(*arguments: str) -> None:
    trt = import_tensorrt()
    if arguments == ("version",):
        print(trt.__version__)
    else:
        build(trt, Path(arguments[0]), Path(arguments[1]), int(arguments[2]))


if __name__ == "__main__":
    main(*sys.argv[1:])
