"""Which certificates a stream trusts. FFmpeg's own default changes between its versions."""

from __future__ import annotations

import re
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import certifi

from boxcar.core.errors import UsageError, VideoError
from boxcar.streams.sources.source import Source

_TLS_PORTS = {"rtsps": 322, "rtmps": 443, "https": 443}
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_HANDSHAKE_SECONDS = 3


@dataclass(frozen=True)
class Tls:
    """A stream's TLS settings."""

    certificate: str | None
    """A certificate in PEM, to trust in place of the system's authorities."""
    verify: bool

    @contextmanager
    def ffmpeg_options(self, source: Source) -> Iterator[dict[str, str]]:
        """Yields FFmpeg's TLS options, and explains a failure in the block that TLS caused.

        Every URL gets them, because a plain one may redirect.
        """
        with self._trusted_file() as trusted:
            options = {"tls_verify": "1" if self.verify else "0", "ca_file": trusted}
            if self.verify and (name := self._pinned_name(source, trusted)):
                options["verifyhost"] = name
            try:
                yield options if source.kind == "network" else {}
            except VideoError:
                name = options.get("verifyhost")
                if self.verify and (reason := _verification_error(source, trusted, name)):
                    raise VideoError(
                        f"its TLS certificate is not trusted ({reason}). Give the camera's own as "
                        "the stream's `certificate`, or set `verify_tls: false`"
                    ) from None
                raise

    @contextmanager
    def _trusted_file(self) -> Iterator[str]:
        if not self.certificate:
            # PyAV's TLS library looks for the system's certificates where only Red Hat keeps them.
            yield ssl.get_default_verify_paths().cafile or certifi.where()
            return
        # FFmpeg takes only a path. The file has no name on disk, so a kill leaves nothing behind.
        with tempfile.TemporaryFile("w") as own:
            own.write(self.certificate)
            own.flush()
            yield f"/proc/self/fd/{own.fileno()}"

    def _pinned_name(self, source: Source, trusted: str) -> str | None:
        """Returns the name in the camera's certificate, if that certificate is the stream's own.

        A camera's self-signed certificate seldom names the address in its URL. FFmpeg always checks
        a name, so it is given this one to check.
        """
        if self.certificate is None:
            return None
        with suppress(OSError), _handshake(source, trusted, name=None) as connection:
            if ssl.DER_cert_to_PEM_cert(connection.getpeercert(True) or b"") in self.certificate:
                fields: Any = connection.getpeercert()
                alternatives = fields.get("subjectAltName", ())
                names = [name for kind, name in alternatives if kind in ("DNS", "IP Address")]
                subject = dict(pair for part in fields["subject"] for pair in part)
                return str(names[0]) if names else subject.get("commonName")
        return None


def certificates_in(text: str) -> str:
    """Returns only the certificates of a PEM text, so that a private key is never stored."""
    try:
        found = [ssl.PEM_cert_to_DER_cert(match[0]) for match in _PEM.finditer(text)]
        pem = "".join(map(ssl.DER_cert_to_PEM_cert, found))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ValueError, ssl.SSLError):
        raise UsageError(
            "certificate must be in PEM form, which starts with -----BEGIN CERTIFICATE-----. "
            "Only the streams file can name a file that holds it."
        ) from None
    return pem


def _verification_error(source: Source, trusted: str, name: str | None) -> str | None:
    """Returns why the source's certificate is refused, or None. FFmpeg only says "I/O error"."""
    try:
        _handshake(source, trusted, name or urlsplit(source.location).hostname).close()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message.rstrip(".")
    except (OSError, ValueError):
        pass  # then the fault is not the certificate's
    return None


def _handshake(source: Source, trusted: str, name: str | None) -> ssl.SSLSocket:
    """Checks the certificate, and that it is for `name` if one is given."""
    url = urlsplit(source.location if source.kind == "network" else "")
    if url.scheme not in _TLS_PORTS or url.hostname is None:
        raise ConnectionError("the source does not use TLS")
    context = ssl.create_default_context(cafile=trusted)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = name is not None
    address = (url.hostname, url.port or _TLS_PORTS[url.scheme])
    with socket.create_connection(address, _HANDSHAKE_SECONDS) as connection:
        return context.wrap_socket(connection, server_hostname=name or url.hostname)
