"""Checks the URL and loads the certificates of a sink on the network."""

from __future__ import annotations

import ssl
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, StringConstraints

from boxcar.core.errors import FileError, UsageError
from boxcar.core.settings import setting
from boxcar.core.text_file import read_text

Url = Annotated[str, StringConstraints(strip_whitespace=True)]
# Absolute, because the gateway's process has another working folder.
CertificateFile = Annotated[Path, AfterValidator(Path.absolute)]


def certificate_setting() -> Any:
    return setting("A PEM file to trust in place of the system's authorities.", "FILE")


def split_url(url: str, schemes: Collection[str]) -> SplitResult | None:
    """Parses a URL, or returns None. The parser's own error could quote a password."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        return None
    return parts if valid and url.isprintable() and " " not in url and "#" not in url else None


def tls_context(certificate: Path | None, flag: str) -> ssl.SSLContext:
    """A TLS context that trusts the system's authorities, or only those in this PEM file."""
    from boxcar.streams.sources.tls import certificates_in

    try:
        return ssl.create_default_context(
            cadata=certificates_in(read_text(certificate)) if certificate else None
        )
    except FileError as error:
        raise UsageError(f"{flag}: {error}") from None
    except UsageError:
        raise UsageError(f"{flag} takes a PEM file, with -----BEGIN CERTIFICATE-----.") from None
