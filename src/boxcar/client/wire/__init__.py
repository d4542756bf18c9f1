"""boxcar's one HTTP client of its own, and its twin for gRPC, for where CPU time is the cost.

A measurement must not include its client, and the ingress and the gateway share their cores with
the detector.
`benchmarks/overhead/wire.py` compares each part with the tritonclient call that it replaces, and
docs/architecture.md has the figures.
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
