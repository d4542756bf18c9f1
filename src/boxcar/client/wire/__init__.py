"""A lean HTTP client and a lean gRPC client, for where tritonclient costs too much CPU time.

A measurement must not include its client, and the ingress and the gateway share their cores with
the detector. `benchmarks/overhead/wire.py` compares each part with the tritonclient call that it
replaces.
"""

from boxcar.client.wire.http import (
    HttpConnection,
    binary_request,
    http_request,
    image_request,
    infer_path,
    open_socket,
    output_tensors,
    read_exactly,
)
from boxcar.client.wire.replies import Reply
from boxcar.client.wire.tensors import RawTensor, detection_rows, detections_in

__all__ = [
    "HttpConnection",
    "RawTensor",
    "Reply",
    "binary_request",
    "detection_rows",
    "detections_in",
    "http_request",
    "image_request",
    "infer_path",
    "open_socket",
    "output_tensors",
    "read_exactly",
]
