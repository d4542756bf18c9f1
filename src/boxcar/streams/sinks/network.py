"""The address and the trust of a sink on the network."""

from __future__ import annotations

import ssl
from collections.abc import Collection
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from boxcar.core.errors import UsageError
from boxcar.core.text_file import read_text
from boxcar.streams.sources.tls import certificates_in


def split_url(url: str, schemes: Collection[str]) -> SplitResult | None:
    """None for a bad one, whose own error could quote a password."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        return None
    return parts if valid and url.isprintable() and " " not in url and "#" not in url else None


def trusting(certificate: Path | None, flag: str) -> ssl.SSLContext:
    """The system's authorities, or only those in this PEM file."""
    try:
        return ssl.create_default_context(
            cadata=certificates_in(read_text(certificate)) if certificate else None
        )
    except UsageError:
        raise UsageError(f"{flag} takes a PEM file, with -----BEGIN CERTIFICATE-----.") from None
