"""Where a server listens, and how its public ports are run."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, model_validator

from boxcar.core.contract import GRPC_PORT, HTTP_PORT, METRICS_PORT
from boxcar.core.cores import usable_cores
from boxcar.core.errors import UsageError, flag, quoted
from boxcar.core.settings import ByteCount, Key, Settings, Text, setting
from boxcar.ingress.messages import (
    MAX_CONNECTION_AGE,
    MAX_PROTOBUF_BYTES,
    SLOW_SECONDS,
    PortSettings,
)
from boxcar.ingress.tls import TlsFiles
from boxcar.server.ports import LOCALHOST, MAX_PORT, Ports

_CORES_A_PROCESS = 16
_NEED_THE_INGRESS = (
    *("inference_key", "ingress_processes", "tls_certificate"),
    *("max_connection_age", "log_slower_than"),
)
ALL_GPUS = "all"


def _checked_gpus(text: str) -> str:
    words = re.split(r"[\s,]+", text.strip(" ,").lower())
    if words != [ALL_GPUS] and not all(re.fullmatch("[0-9]{1,4}", word) for word in words):
        raise UsageError(
            f"--gpu takes numbers as nvidia-smi gives them, like 0,1, or all; not {quoted(text)}."
        )
    return ",".join(words)


class ServerSettings(Settings):
    """The settings of `boxcar serve` that need no build."""

    repository: Text | None = setting("Serve this repository. A MODEL is built into it.", "DIR")
    host: str = setting("The address to listen on.", "ADDRESS", LOCALHOST)
    http_port: int = setting("For HTTP. 0 picks a free port.", "N", HTTP_PORT, ge=0, le=MAX_PORT)
    grpc_port: int = setting("For gRPC.", "N", GRPC_PORT, ge=0, le=MAX_PORT)
    metrics_port: int = setting("For Prometheus.", "N", METRICS_PORT, ge=0, le=MAX_PORT)
    gpu: Annotated[Text, AfterValidator(_checked_gpus)] | None = setting(
        "The GPUs to use.", "N[,N...]|all", default_text="the one with most free memory"
    )
    start_timeout: float = setting("Wait this many seconds for Triton to start.", "S", 300, gt=0)
    inference_key: Key | None = setting(
        "Require this key on the HTTP and gRPC ports.", "KEY", is_secret=True
    )
    tls_certificate: Path | None = setting(
        "Serve TLS with this certificate and its chain, in PEM. It is read again when it changes.",
        "FILE",
    )
    tls_key: Path | None = setting("Its private key.", "FILE", default_text="in that file too")
    max_connection_age: float = setting(
        "Close connections after this many seconds, so that new replicas get their share.",
        "S",
        MAX_CONNECTION_AGE,
        gt=0,
    )
    log_slower_than: float = setting(
        "Log the requests that take more seconds than this.", "S", SLOW_SECONDS, ge=0
    )
    max_request_bytes: ByteCount = setting(
        "The largest request to a model of your own.",
        "SIZE",
        256 * 2**20,
        default_text="256 MiB",
        ge=1,
        le=MAX_PROTOBUF_BYTES,
    )
    ingress_processes: int | None = setting(
        "How many processes the ingress has.",
        "N",
        default_text=f"one for {_CORES_A_PROCESS} cores",
        ge=1,
        le=64,
    )
    direct: bool = setting("Give Triton the ports, with no ingress in front.", default=False)

    @model_validator(mode="after")
    def _check_together(self) -> ServerSettings:
        for key in _NEED_THE_INGRESS:
            if self.direct and key in self.model_fields_set:
                raise UsageError(f"{flag(key)} needs the ingress, which --direct leaves out.")
        if self.tls_key and not self.tls_certificate:
            raise UsageError("--tls-key needs --tls-certificate.")
        if files := self.port_settings.tls:
            files.context()
        return self

    @property
    def port_settings(self) -> PortSettings:
        if self.tls_certificate is None:
            return PortSettings(None, self.max_connection_age)
        # Links stay unresolved, because a renewal may point them at new files.
        paths = (self.tls_certificate, self.tls_key or self.tls_certificate)
        files = TlsFiles(*(each.expanduser().absolute() for each in paths))
        return PortSettings(files, self.max_connection_age)

    @property
    def ports(self) -> Ports:
        return Ports(self.host, self.http_port, self.grpc_port, self.metrics_port)

    @property
    def process_count(self) -> int:
        """How many processes the ingress has. With `direct`, one still serves the metrics port."""
        usual = 1 if self.direct else math.ceil(usable_cores() / _CORES_A_PROCESS)
        return self.ingress_processes or usual
