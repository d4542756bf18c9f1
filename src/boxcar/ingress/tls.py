"""TLS for a port, with a certificate that may be renewed while the server runs."""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn, cast

from boxcar.core.errors import UsageError
from boxcar.ingress.peers import NEW_SECONDS, Peers
from boxcar.ingress.refusal import Refusal

log = logging.getLogger("boxcar")

_MAX_DRAIN_SECONDS = 2

Factory = Callable[..., asyncio.Protocol]


class TlsFiles(NamedTuple):
    """The paths of a certificate and its private key, which may be one file."""

    certificate: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        """Reads the files. A `UsageError` says what is wrong with them."""

        def refuse_password() -> NoReturn:
            raise UsageError(f"{self.key} has a password. Remove it with `openssl pkey`.")

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            for path in self:  # OpenSSL would not say which one it cannot open
                path.open("rb").close()
            context.load_cert_chain(self.certificate, self.key, refuse_password)
        except ssl.SSLError as error:
            if self.key == self.certificate:
                raise UsageError(
                    f"{self.key} lacks a certificate or its key, in PEM form. If the key is in "
                    "another file, pass --tls-key."
                ) from error
            raise UsageError(
                f"{self.certificate} must be a certificate and {self.key} its private key, both in "
                f"PEM form (OpenSSL says {error.reason or 'that one is not'})."
            ) from error
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from error
        return context

    def stamp(self) -> object:
        """A value that changes whenever a file does."""
        with suppress(OSError):
            return [(s.st_ino, s.st_size, s.st_ctime_ns) for s in map(Path.stat, self)]
        return None


def secured(factory: Factory, files: TlsFiles | None, alpn: str, peers: Peers) -> Factory:
    """Puts TLS under a protocol, if there are files for it."""
    if files is None:
        return factory
    certificate = _Certificate(files, alpn)
    return lambda **arguments: _Handshake(partial(factory, **arguments), certificate, peers)


class _Certificate:
    """The last certificate that loaded. During a renewal, its files may not match for a moment."""

    def __init__(self, files: TlsFiles, alpn: str) -> None:
        self._files, self._alpn = files, alpn
        self._load()

    def context(self) -> ssl.SSLContext:
        if self._files.stamp() != self._stamp:
            try:
                self._load()
            except UsageError as error:
                log.warning("The earlier certificate stays in use. %s", error)
        return self._context

    def _load(self) -> None:
        self._stamp = self._files.stamp()
        self._context = self._files.context()
        self._context.set_alpn_protocols([self._alpn])


class _Handshake(asyncio.Protocol):
    """A connection until its handshake is done. It counts against the limits like any other."""

    patience = NEW_SECONDS

    def __init__(self, factory: Factory, certificate: _Certificate, peers: Peers) -> None:
        self._factory, self._certificate, self._peers = factory, certificate, peers
        self.quiet_since = time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # The socket is taken from its transport, which would otherwise read the client's hello.
        connection = transport.get_extra_info("socket").dup()
        cast(asyncio.Transport, transport).abort()
        self._task = asyncio.create_task(self._handshake(connection))
        self._peers.add(self)

    def refuse(self, refusal: Refusal) -> None:
        self._task.cancel()

    def wind_down(self) -> None:
        if time.monotonic() - self.quiet_since > _MAX_DRAIN_SECONDS:
            self._task.cancel()

    async def _handshake(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            with suppress(OSError):
                context = self._certificate.context()
                await loop.connect_accepted_socket(self._factory, connection, ssl=context)
        finally:
            self._peers.remove(self)
