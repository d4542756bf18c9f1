"""A server's URL, as people write it."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import urlsplit

from boxcar.core.contract import GRPC_PORT, HTTP_PORT
from boxcar.core.errors import UsageError, quoted

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": GRPC_PORT, "grpcs": 443}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str = ""
    """The path under which a proxy serves Triton."""

    @classmethod
    def parse(cls, url: str) -> Address:
        text = url.strip()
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

    def for_rest(self) -> Address:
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
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.prefix}"


@dataclass(frozen=True)
class Endpoints:
    """One server's two addresses."""

    http: Address
    grpc: Address | None
