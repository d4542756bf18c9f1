"""The errors with which the ingress itself answers a request."""

from boxcar.core.contract import HTTP_PORT, OVERLOADED
from boxcar.core.sizes import size_text

USE_THE_HTTP_PORT = f"Call the HTTP port, which is {HTTP_PORT} by default."


class Refusal(Exception):
    """An error that is raised to answer a request, with a status and a message for its client."""

    def __init__(self, status: int, message: str, cause: str = "malformed") -> None:
        """`status` is HTTP's, and `cause` is the word that metrics count it under, if any."""
        super().__init__(message)
        self.status, self.cause = status, cause


def too_large(limit: int, what: str = "The request") -> Refusal:
    message = f"{what} is too large: the limit is {size_text(limit)}. Send a smaller one."
    return Refusal(413, message, "too_large")


def no_key() -> Refusal:
    return Refusal(401, "Send a valid key, as 'Authorization: Bearer KEY'.")


def overloaded() -> Refusal:
    return Refusal(503, OVERLOADED, "overload")
