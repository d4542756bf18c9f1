"""Serve an object detector's ONNX file on NVIDIA Triton.

The names in `__all__` are the public interface. Every sub-package is private.
"""

from boxcar.client.asynchronous import AsyncClient
from boxcar.client.sync import Client
from boxcar.core import detections as _detections
from boxcar.core.detections import Detections
from boxcar.core.errors import (
    BoxcarError,
    ModelError,
    RequestError,
    RequestTimeoutError,
    ServerError,
    UnavailableError,
    UsageError,
)
from boxcar.server.api import serve
from boxcar.server.build_api import build
from boxcar.vision.painter import paint as _paint

_detections.set_painter(_paint)

__all__ = [
    "AsyncClient",
    "BoxcarError",
    "Client",
    "Detections",
    "ModelError",
    "RequestError",
    "RequestTimeoutError",
    "ServerError",
    "UnavailableError",
    "UsageError",
    "build",
    "serve",
]
