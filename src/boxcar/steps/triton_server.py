"""What a step can learn about the Triton that runs it: its ports, and its queues' lengths."""

import http.client
import os
import re
from contextlib import closing
from pathlib import Path

from boxcar.core.contract import (
    GRPC_PORT,
    HTTP_PORT,
    LOOPBACK_FOR,
    METRICS_PORT,
    STEPS,
    step_name,
)

_WAITING = re.compile(rb'nv_inference_pending_request_count\{model="([^"]+)"[^}]*\} (\d+)')

Lengths = tuple[int, int]
"""Requests waiting for the first step, and for the later ones."""


def served_name(version_folder: Path) -> str:
    """Of the step's detector. A staged version's is not the one in its manifest."""
    return version_folder.parent.name.rpartition("_")[0]


def queue_lengths(name: str) -> Lengths | None:
    """None where Triton has metrics off."""
    try:
        host, port = metrics_address(_command_line())
        with closing(http.client.HTTPConnection(host, port, timeout=2)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return None
    waiting = [(model.decode(), int(count)) for model, count in _WAITING.findall(text)]
    first, *later = (sum(n for model, n in waiting if model == step_name(name, s)) for s in STEPS)
    return (first, sum(later)) if waiting else None


def metrics_address(command: str) -> tuple[str, int]:
    """From Triton's command line, whose words end in NUL."""
    flags = _flags(command)
    if flags.get("allow-metrics", "true").lower() in ("false", "0", "off"):
        raise ConnectionRefusedError
    host = flags.get("metrics-address", flags.get("http-address", "0.0.0.0")).removeprefix("ipv6:")
    return LOOPBACK_FOR.get(host, host), int(flags.get("metrics-port", METRICS_PORT))


def inference_ports() -> tuple[int, int]:
    """For HTTP and for gRPC."""
    flags = _flags(_command_line())
    return int(flags.get("http-port", HTTP_PORT)), int(flags.get("grpc-port", GRPC_PORT))


def _command_line() -> str:
    return Path(f"/proc/{os.getppid()}/cmdline").read_bytes().decode(errors="replace")


def _flags(command: str) -> dict[str, str]:
    return dict(re.findall(r"\0--([a-z-]+)[=\0](?!--)([^\0]*)", command))
