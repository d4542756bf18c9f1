"""`boxcar.Client`."""

from __future__ import annotations

import http.client
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from boxcar.client.address import Address
from boxcar.client.rest import refusal, unreachable
from boxcar.core.contract import DEFAULT_NAME, DEFAULT_URL, IMAGE, OUTPUTS
from boxcar.core.detections import Detections
from boxcar.core.errors import RequestError
from boxcar.core.options import as_parameters


class Client:
    """Sends images to a served detector."""

    def __init__(
        self, url: str = DEFAULT_URL, model: str = DEFAULT_NAME, *, timeout: float = 60
    ) -> None:
        import tritonclient.http as triton

        self._triton = triton
        self._address = Address.parse(url)
        self._model = model
        self._connection = triton.InferenceServerClient(
            self._address.authority + self._address.prefix,
            ssl=self._address.secure,
            connection_timeout=timeout,
            network_timeout=timeout,
        )

    def detect(self, image: str | PathLike[str] | bytes, **options: Any) -> Detections:
        """The objects in an image file, given by its path or its bytes."""
        if not isinstance(image, bytes):
            try:
                image = Path(image).read_bytes()
            except OSError as error:
                raise RequestError(f"Cannot read the file: {error.strerror}.") from error
        tensor = self._triton.InferInput(IMAGE, [1], "BYTES")
        tensor.set_data_from_numpy(np.array([image], dtype=object))
        try:
            result = self._connection.infer(self._model, [tensor], parameters=as_parameters(options))
        except self._triton.InferenceServerException as error:
            raise refusal(int(error.status() or 500), error.message()) from error
        except (OSError, http.client.HTTPException) as error:
            raise unreachable(self._address, error) from error
        boxes, scores, class_ids, labels, size = map(result.as_numpy, OUTPUTS)
        names = np.array([label.decode() for label in labels], dtype=object)
        return Detections(boxes, scores, class_ids, names, (int(size[0]), int(size[1])))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
