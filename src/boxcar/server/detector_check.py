"""Checking a detector, as Triton runs it, against its ONNX graph on the CPU."""

from collections.abc import Mapping
from contextlib import closing

import numpy as np

from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.compiler.verify import FP16, agrees, canvas
from boxcar.core.agreement import agreement
from boxcar.core.arrays import Array
from boxcar.core.contract import CANDIDATES, PIXELS
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.graph.model_file import read_built
from boxcar.graph.session import Session
from boxcar.server.installation import Installation
from boxcar.server.mirror import Release
from boxcar.server.private import private_triton

_PICTURES = 3
_RUN_SECONDS = 600  # a GPU backend may compile on its first request
_INT8_ROWS, _INT8_AGREEMENT = 30, 0.6


def check_detector(
    release: Release, installation: Installation, environment: Mapping[str, str]
) -> None:
    """Raises unless it loads and agrees, alone and in a batch. No client can reach this Triton."""
    manifest, model = release.manifest, release.configs[1].name
    pictures = [canvas(manifest.resize, seed=seed) for seed in range(_PICTURES)]
    session = Session(read_built(release.graph))
    expected = [session.run({PIXELS: picture[None]})[CANDIDATES][0] for picture in pictures]
    with private_triton(
        installation, lambda mirror: mirror.write_detector(release), environment
    ) as ports:
        for count in {1, min(_PICTURES, manifest.batching.max_batch)}:
            found = _infer(ports.address("http", ports.http), model, np.stack(pictures[:count]))
            same = _agrees_in_int8 if manifest.precision == "int8" else _agrees_in_float
            if not all(same(*pair) for pair in zip(found, expected, strict=False)):
                raise ServerError("its detections differ from the ONNX graph's")


def _infer(address: Address, model: str, batch: Array) -> Array:
    pixels = wire.RawTensor(PIXELS, "UINT8", list(batch.shape), batch.tobytes())
    try:
        with closing(wire.HttpConnection(address, _RUN_SECONDS)) as connection:
            reply = connection.send(wire.binary_request(address, model, [pixels])).checked()
    except (BoxcarError, OSError) as error:
        raise ServerError(f"it fails to run: {error}") from error
    return wire.output_tensors(reply)[CANDIDATES].to_array()


def _agrees_in_float(found: Array, expected: Array) -> bool:
    return agrees(found, expected, FP16)


def _agrees_in_int8(found: Array, expected: Array) -> bool:
    """One value rounded the other way changes the next layer's roundings, so rows never match."""
    agreed = agreement([(found, expected)], expected[:_INT8_ROWS, 4].min())
    return agreed is None or agreed >= _INT8_AGREEMENT
