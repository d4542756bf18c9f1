"""Waiting until a server really serves a version that its repository has just been given."""

import time
from contextlib import suppress

from boxcar.client.address import Address
from boxcar.client.status import Notice, supervised_status
from boxcar.core.errors import ServerError, UnavailableError

_POLL_SECONDS = 0.2
_MAX_UNNOTICED_SECONDS = 15  # a server acts on files once they have been unchanged for two seconds
_RETRY_GRACE_SECONDS = 5


class _RestartingError(UnavailableError):
    """The server answers, but its Triton is down."""


def wait_until_served(
    address: Address, name: str, version: int, fingerprint: str, timeout: float
) -> None:
    """Returns once the server has answered a real inference with this version.

    Raises `ServerError` with the server's own reason if it cannot load it.
    """
    initial = None
    with suppress(_RestartingError):
        initial = _notices(address).get(name)
    started = last_busy = time.monotonic()
    while (now := time.monotonic()) < started + timeout:
        try:
            notices = _notices(address)
            notice = notices.get(name)
            initial = initial if notice == initial else None
            if any(each.state == "loading" for each in notices.values()):
                last_busy = now
            if notice and notice.version == version and notice.fingerprint in (None, fingerprint):
                if notice.state == "serving":
                    return
                # A failure from before this call may be about to be retried.
                may_be_retried = initial and now < last_busy + _RETRY_GRACE_SECONDS
                if notice.state == "failed" and not may_be_retried:
                    raise ServerError(
                        f"{address} cannot serve version {version} of {name}: {notice.reason}"
                    )
        except UnavailableError:
            last_busy = now  # the server is being restarted
        if now > last_busy + _MAX_UNNOTICED_SECONDS:
            raise ServerError(
                f"{address} has not noticed version {version} of {name}, so it seems to serve "
                "another repository. Check --url and --repository."
            )
        time.sleep(_POLL_SECONDS)
    raise ServerError(
        f"{address} did not serve version {version} of {name} within {timeout:g} s. See its log, "
        "or pass a longer --wait-timeout."
    )


def _notices(address: Address) -> dict[str, Notice]:
    if (status := supervised_status(address)) is None:
        raise ServerError(
            f"{address} does not say what it is loading, so nothing can be waited for. That takes "
            "a `boxcar serve` of this release. With --direct, pass its metrics port as --url."
        )
    if not status["triton"]["up"]:
        raise _RestartingError
    models = status["models"].items()
    return {name: Notice(*(each[key] for key in Notice._fields)) for name, each in models}
