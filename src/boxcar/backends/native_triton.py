"""A Triton that is installed on the system, as in NVIDIA's container."""

import os
import shutil
from pathlib import Path

from boxcar.core.files import sha256_of

_CONTAINER_HOME = Path("/opt/tritonserver")


def native_triton() -> Path | None:
    found = shutil.which("tritonserver") or shutil.which(_CONTAINER_HOME / "bin/tritonserver")
    return Path(found).absolute() if found else None


def native_triton_build() -> str:
    """Identifies the installed Triton's release, whose backends bring their own libraries."""
    release = os.environ.get("NVIDIA_TRITON_SERVER_VERSION")  # NVIDIA's images set it
    program = native_triton()
    return f"Triton {release or (program and sha256_of(program)[:12])}"


def has_triton_backend(name: str) -> bool:
    """Whether the backend is in the folder that Triton searches, wherever its program is."""
    return (_CONTAINER_HOME / "backends" / name).is_dir()
