"""Which error each of Triton's refusals becomes."""

import pytest

from boxcar.client.control import refusal
from boxcar.core.errors import OverloadedError, RequestError, ServerError, UnavailableError

IN_A_STEP = "in ensemble 'd', Failed to process the request(s) for model instance 's_0', message: "


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Request for unknown model: 'd' is not found", ServerError),
        (404, "Request for unknown model: 'd' is not found", ServerError),
        (500, IN_A_STEP + "Stub process 's_0' is not healthy.", UnavailableError),
        (500, IN_A_STEP + "Stub process is not healthy.", UnavailableError),
        (500, IN_A_STEP + "Failed to obtain the health mutex.", UnavailableError),
        (500, IN_A_STEP + "Failed to increase the shared memory pool size", OverloadedError),
        (503, "in ensemble 'd', [request id: 1] Exceeds maximum queue size", OverloadedError),
        (500, IN_A_STEP + "ValueError: a fault", ServerError),
    ],
)
def test_each_has_its_kind(status, message, kind):
    assert type(refusal(status, message)) is kind


@pytest.mark.parametrize("words", ["unknown model", "Stub process", "Exceeds maximum queue size"])
def test_a_bad_option_that_holds_tritons_words_is_still_a_bad_option(words):
    error = refusal(400, f"in ensemble 'd', There is no class named '{words}'.")
    assert type(error) is RequestError and str(error) == f"There is no class named '{words}'."
