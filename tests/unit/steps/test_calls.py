"""What a pipeline says when a call to a second stage fails."""

from types import SimpleNamespace

import numpy as np
import pytest
import triton_python_backend_utils as pb_utils

from boxcar.core.errors import ServerError
from boxcar.steps.calls import Calls

GONE = "Stub process 'd@colour' is gone."
NO_MEMORY = "Failed to increase the shared memory pool"


def unknown(*_):
    raise pb_utils.TritonModelException("not loaded")


@pytest.mark.parametrize(
    ("error", "is_model_ready", "reason"),
    [
        ("in any words", lambda *_: False, GONE),
        ("in any words", unknown, GONE),
        ("Stub process 'd@colour_0' is not healthy.", lambda *_: True, GONE),
        (f"Model d@colour: {NO_MEMORY} size", lambda *_: True, f"{NO_MEMORY} for d@colour."),
        ("a fault", lambda *asked: asked == ("d@colour", "3"), "d@colour: a fault"),
    ],
)
def test_only_a_model_that_died_or_left_is_gone(monkeypatch, error, is_model_ready, reason):
    failure = pb_utils.InferenceResponse(error=pb_utils.TritonError(error))
    monkeypatch.setattr(pb_utils.InferenceRequest, "exec", lambda _: failure)
    monkeypatch.setattr(pb_utils, "is_model_ready", is_model_ready)
    batching = SimpleNamespace(instances=1, max_batch=1)
    model = SimpleNamespace(batching=batching, device="cpu", prototypes=None)
    calls = Calls("d", 3, SimpleNamespace(then_models={"colour": model}), lambda *_: None)
    with pytest.raises(ServerError) as raised:
        list(calls("colour", [np.zeros((1, 1, 3), np.uint8)]))
    assert str(raised.value) == reason
