"""A peer's detector behind LitServe."""

from collections.abc import Callable
from typing import Annotated, Any

import fastapi
import litserve

from benchmarks.peers.jobs import Rows

Upload = Annotated[bytes, fastapi.Body(media_type="image/jpeg")]
Load = Callable[[], Callable[[list[bytes]], list[Rows]]]
"""Loads the detector in a worker. It is pickled."""


class Api(litserve.LitAPI):  # type: ignore[misc]
    """LitServe's interface to the detector."""

    def __init__(self, load: Load, max_batch: int) -> None:
        super().__init__(max_batch_size=max_batch, batch_timeout=0.001 if max_batch > 1 else 0.0)
        self._load = load

    def setup(self, device: str) -> None:
        self._detect = self._load()

    def decode_request(self, request: Upload) -> bytes:
        return request

    def predict(self, images: Any) -> Any:
        return self._detect(images) if isinstance(images, list) else self._detect([images])[0]

    def encode_response(self, output: Rows) -> Any:
        return fastapi.responses.JSONResponse(output)


def serve(load: Load, port: int, workers: int, max_batch: int) -> None:
    api = Api(load, max_batch)
    server = litserve.LitServer(api, "cpu", workers_per_device=workers, timeout=False)
    server.run("127.0.0.1", port, 1, "warning", generate_client_file=False)
