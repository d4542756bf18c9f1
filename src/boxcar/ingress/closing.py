"""Closing a client's connection without losing the end of its last answer."""

import asyncio
import fcntl
import sys
import termios
from contextlib import suppress


def close_if_sent(transport: asyncio.Transport) -> bool:
    """Closes a connection if the client has received all its data. Returns whether it closed.

    With TLS, `close` alone would wait for the client's close_notify, which an idle one never sends.
    """
    unsent = transport.get_write_buffer_size()
    with suppress(OSError, ValueError, AttributeError):  # the socket may be closed already
        queued = fcntl.ioctl(
            transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4)
        )
        unsent += int.from_bytes(queued, sys.byteorder)
    if not unsent:
        transport.close()
        transport.abort()
    return not unsent
