"""A test inference, which warms a detector and shows whether it works."""

import base64
from functools import cache

import numpy as np

from boxcar.client import control
from boxcar.client.address import Address
from boxcar.core.contract import IMAGE
from boxcar.core.errors import RequestError
from boxcar.core.second_stage import STAGES_PARAMETER, TEST_STAGES


def send_canary(address: Address, model: str, timeout: float) -> None:
    """Raises unless an image goes through all three steps, and a pipeline's other models."""
    try:
        _infer(address, model, _picture(640, 480), timeout)
    except RequestError:
        # The detector's limits may refuse any larger picture.
        _infer(address, model, _picture(1, 1), timeout)


def _infer(address: Address, model: str, image: str, timeout: float) -> None:
    tensor = {"name": IMAGE, "datatype": "BYTES", "shape": [1], "data": [image]}
    body = {"inputs": [tensor], "parameters": {STAGES_PARAMETER: TEST_STAGES}}
    control.call(address, f"/v2/models/{model}/infer", body, timeout)


@cache
def _picture(width: int, height: int) -> str:
    import cv2

    encoded = cv2.imencode(".jpg", np.full((height, width, 3), 200, np.uint8))[1]
    return base64.b64encode(encoded.tobytes()).decode()
