"""A server's URL, as people write it."""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from boxcar.core.contract import GRPC_PORT, HTTP_PORT
from boxcar.core.errors import UsageError, quoted

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": GRPC_PORT, "grpcs": 443}


@dataclass(frozen=True)
class Address:
    """Where a server is, and the headers and the certificate authority with which to call it."""

    scheme: str
    host: str
    port: int
    prefix: str = ""
    """The path under which a proxy serves Triton."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Headers that are sent with every request, such as a key."""
    ca_file: str | None = None
    socket: str | None = None
    """The path of a Unix socket, in place of the host and the port."""

    @classmethod
    def of_socket(cls, scheme: str, path: str) -> Address:
        return cls(scheme, "localhost", 0, socket=path)

    @classmethod
    def parse(cls, url: str) -> Address:
        text = url.strip()
        if unix := re.fullmatch(r"(http|grpc)\+unix:(/.+)", text):
            return cls.of_socket(*unix.groups())
        bare = "://" not in text
        try:
            parts = urlsplit(f"http://{text}" if bare else text)
            port = parts.port or (HTTP_PORT if bare else _DEFAULT_PORTS[parts.scheme])
            if parts.scheme in _DEFAULT_PORTS and parts.hostname and not parts.username:
                # People paste the whole inference URL, too.
                prefix = f"{parts.path}/".partition("/v2/")[0].rstrip("/")
                return cls(parts.scheme, parts.hostname, port, prefix)
        except (ValueError, KeyError):
            pass
        shown = "A URL with a password" if "@" in text else quoted(url)
        raise UsageError(f"{shown} is not a server's URL. Write it like http://localhost:8000.")

    def with_access(
        self, headers: Mapping[str, str], ca_file: str | os.PathLike[str] | None
    ) -> Address:
        """This address with headers and a CA file, which are checked first."""
        for name, value in headers.items():
            if not (name.isascii() and f"{name}{value}".isprintable()) or " " in name:
                raise UsageError(f"The header {name!r} holds characters that HTTP does not allow.")
        certificates = None if ca_file is None else os.path.abspath(ca_file)  # noqa: PTH100
        address = replace(self, headers=tuple(headers.items()), ca_file=certificates)
        if certificates:
            address.tls()
        return address

    def tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise UsageError(f"{self.ca_file} is not a readable PEM certificate file.") from error

    def for_rest(self) -> Address:
        """This address, for a call that only HTTP has. Raises `UsageError` for a gRPC one."""
        if self.grpc:
            raise UsageError(f"This needs the server's HTTP URL, not {self}.")
        return self

    @property
    def grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def authority(self) -> str:
        if self.socket:
            return f"unix:{self.socket}" if self.grpc else self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        if self.socket:
            return f"{self.scheme}+unix:{self.socket}"
        return f"{self.scheme}://{self.authority}{self.prefix}"


@dataclass(frozen=True)
class Endpoints:
    """One server's two addresses."""

    http: Address
    grpc: Address | None
