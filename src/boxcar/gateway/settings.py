"""The gateway's settings."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, model_validator

from boxcar.core.contract import GATEWAY_PORT
from boxcar.core.errors import UsageError, quoted
from boxcar.core.local_paths import local_path
from boxcar.core.settings import Key, Settings, setting
from boxcar.server.ports import MAX_PORT

ANY_ORIGIN = "*"
_USUAL_PORTS = {"http": 80, "https": 443}
# These settings turn the gateway on. A container's image sets others for every server.
_IMPLY_A_GATEWAY = frozenset(
    {"gateway_host", "gateway_port", "streams", "cors_origin", "events_days", "events_quota"}
    | {"snapshots_dir", "snapshots_quota", "collect_dir", "collect_quota"}
)


def _origins(given: Iterable[str]) -> tuple[str, ...]:
    return tuple(_origin(each) for text in given for each in text.replace(",", " ").split())


def _origin(text: str) -> str:
    """Writes an origin as browsers do."""
    if text == ANY_ORIGIN:
        return ANY_ORIGIN
    try:
        parts = urlsplit(text)
        host = (parts.hostname or "").encode("idna").decode()
        plain = (
            host
            and ANY_ORIGIN not in host
            and not (parts.path.strip("/") or parts.query or parts.username)
        )
        if plain and parts.scheme:
            port = "" if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f":{parts.port}"
            return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    except ValueError:
        pass
    raise UsageError(
        f"--cors-origin takes a scheme and a host, like https://app.example; not {quoted(text)}."
    )


def _not_a_folder(path: Path) -> Path:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file.")
    return path


def _not_a_file(path: Path) -> Path:
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file. Name a folder.")
    return path


def _local(given: str | Path) -> Path:
    try:
        return local_path(given, "it")
    except UsageError as error:
        raise ValueError(str(error)) from None  # so that the message starts with the flag


_File = Annotated[Path, BeforeValidator(_local), AfterValidator(_not_a_folder)]
_Folder = Annotated[Path, BeforeValidator(_local), AfterValidator(_not_a_file)]


class GatewaySettings(Settings):
    """Where the gateway listens, who may call it, and where its streams and their data are."""

    gateway_host: str = setting(
        "The address that the gateway listens on.", "ADDRESS", "", default_text="that of --host"
    )
    gateway_port: int = setting("The gateway's port.", "N", GATEWAY_PORT, ge=0, le=MAX_PORT)
    api_key: Key | None = setting(
        "Require this key at the gateway. BOXCAR_API_KEY keeps it out of `ps`.",
        "KEY",
        is_secret=True,
    )
    cors_origin: Annotated[tuple[str, ...], AfterValidator(_origins)] = setting(
        "A site whose pages may call the gateway.", "URL", ()
    )
    access_log: bool = setting("Log each request to the gateway.", default=True, has_negative=True)
    streams: _File | None = setting("The cameras and videos to read, in YAML.", "FILE")
    streams_overlay: _File | None = setting(
        "Where changes to the streams are kept.", "FILE", default_text="beside --streams"
    )
    replicas: int | None = setting("Split the streams among this many gateways.", "N", ge=1)
    ordinal: int | None = setting(
        "Which of them this is, from 0.", "N", default_text="the end of the host's name", ge=0
    )
    events_days: float = setting(
        "How long events are kept. Their counts stay.", "DAYS", 90, gt=0, le=36_500
    )
    events_quota: int = setting("The most that the event store may take.", "MIB", 4096, ge=1)
    snapshots_dir: _Folder | None = setting(
        "Where events' pictures are kept.", "DIR", default_text="beside the overlay"
    )
    snapshots_quota: int = setting("The most that they may take.", "MIB", 1024, ge=1)
    collect_dir: _Folder | None = setting(
        "Where frames to train on are kept.", "DIR", default_text="beside the overlay"
    )
    collect_quota: int = setting("The most that they may take.", "MIB", 1024, ge=1)

    @model_validator(mode="after")
    def _check_origins(self) -> GatewaySettings:
        if ANY_ORIGIN in self.cors_origin and not self.api_key:
            raise UsageError(
                "--cors-origin '*' would let any site watch and edit your streams. Name the sites, "
                "or set an API key."
            )
        return self

    @property
    def imply_a_gateway(self) -> bool:
        return not self.model_fields_set.isdisjoint(_IMPLY_A_GATEWAY)

    @property
    def may_edit(self) -> bool:
        """Whether callers may change the streams. `gateway_host` must be numeric by now."""
        return bool(self.api_key) or is_loopback(self.gateway_host)


def is_loopback(numeric_host: str) -> bool:
    return ipaddress.ip_address(numeric_host).is_loopback
