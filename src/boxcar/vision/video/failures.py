"""FFmpeg's errors in plain words, with the fix. None of them holds the URL."""

from __future__ import annotations

import errno

import av

USE_THE_STREAM = "Use the address of the camera's video stream, which its manual gives"
_CHECK_THE_HOST = "Check the host and the port, and that the camera is on"

_OF_A_URL: dict[type[Exception], str] = {
    av.error.InvalidDataError: (
        f"it sends a web page, or something else that is not a video. {USE_THE_STREAM}"
    ),
    av.error.HTTPBadRequestError: (
        "it does not understand the request (400). Check the path, and that the port is the one "
        "for this protocol"
    ),
    av.error.HTTPUnauthorizedError: (
        "it needs the right user name and password (401). Put them before the host, as in "
        "USER:PASSWORD@HOST"
    ),
    av.error.HTTPForbiddenError: (
        "it denies access (403). Check the user name and password, and that this user may watch"
    ),
    av.error.HTTPNotFoundError: (
        "it has no video at that path (404). Check the path, and that the stream is switched on"
    ),
    av.error.HTTPClientError: (
        "it refuses the request. Check the path, and that it has room for another viewer"
    ),
    av.error.HTTPServerError: (
        "it reports a fault of its own. Check that it works, and has room for another viewer"
    ),
    av.error.ExitError: f"it does not answer. {_CHECK_THE_HOST}",
    TimeoutError: f"it does not answer. {_CHECK_THE_HOST}",
    ConnectionRefusedError: f"nothing listens on that port. {_CHECK_THE_HOST}",
}
# FFmpeg has one error for an unknown host, a failed TLS handshake and endless redirects.
_NO_CONNECTION = (
    "the connection failed. Check the host's name, and that the port is the one for this protocol"
)
_OF_A_DEVICE = {
    errno.ENOENT: "there is no such device. Check its number, and that it is plugged in",
    errno.EACCES: "this user may not open it. Add the user to the group `video`",
    errno.EBUSY: "another program is using it. Close that one",
}


def why_url_failed(error: av.FFmpegError | OSError, was_open: bool) -> str:
    if was_open:
        is_silent = isinstance(error, av.error.ExitError)
        cause = "it does not answer" if is_silent else "its video broke off"
        return f"{cause}. Check the camera and the network"
    if error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
        return f"its host cannot be reached. {_CHECK_THE_HOST}"
    reasons = (reason for kind, reason in _OF_A_URL.items() if isinstance(error, kind))
    return next(reasons, _NO_CONNECTION)


def why_device_failed(error: av.FFmpegError | OSError) -> str:
    usual = "it gives no video. Check that it is plugged in, or try the camera's other device"
    return _OF_A_DEVICE.get(error.errno or 0, usual)


def why_file_failed(error: av.FFmpegError | OSError) -> str:
    if isinstance(error, av.error.InvalidDataError | av.error.EOFError):
        return "it is not a video, or is damaged. Check that a player can play it"
    return str(error.strerror or type(error).__name__)
