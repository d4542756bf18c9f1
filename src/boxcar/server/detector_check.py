"""Running the check of an engine in a private Triton, which no client can reach."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial

from boxcar.backends.engines.engine import Check, Engine
from boxcar.backends.engines.reference import Reference
from boxcar.backends.gpus.gpu import Gpu
from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates, candidates_in
from boxcar.core.contract import PIXELS
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.server.copies import Release
from boxcar.server.installation import Installation
from boxcar.server.private import private_triton

log = logging.getLogger(__name__)

_BUILD_SECONDS = 1800  # ONNX Runtime builds its TensorRT engines as it loads


def detector_check(
    release: Release, model: str, installation: Installation, gpus: Sequence[Gpu]
) -> Check:
    """Makes the check of an engine. It runs once for each model of GPU among `gpus`."""
    reference = Reference.of_graph(release.graph_of(model), release.manifest.graphs()[model])

    def check_on(gpu: Gpu, engine: Engine) -> None:
        trial = release.running(model, {gpu: engine})
        with private_triton(
            installation,
            lambda _, mirror: mirror.write_detector(trial, model),
            gpu.environment,
            _BUILD_SECONDS,
        ) as triton:
            run = partial(run_detector, triton.http, model)
            agreed = reference.judge(run, engine.precision)
        if agreed is not None:
            log.info("Its detections agree %.1f%% with the ONNX graph's.", 100 * agreed)

    def check(engine: Engine) -> None:
        for gpu in {gpu.name: gpu for gpu in gpus}.values():
            check_on(gpu, engine)

    return check


def run_detector(
    address: Address, model: str, batch: Array, options: Mapping[str, str] | None = None
) -> list[Candidates]:
    """The candidates that the detector's step gives for these pixels."""
    pixels = wire.RawTensor(PIXELS, "UINT8", list(batch.shape), batch.tobytes())
    request = wire.binary_request(address, model, [pixels], options)
    try:
        with closing(wire.HttpConnection(address, _BUILD_SECONDS)) as connection:
            reply = connection.send(request).checked()
    except (BoxcarError, OSError) as error:
        raise ServerError(f"it fails to run: {error}") from error
    outputs = {name: tensor.to_array() for name, tensor in wire.output_tensors(reply).items()}
    return candidates_in(outputs, batch)
