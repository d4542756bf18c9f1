"""How a server's public ports are run."""

import math
import re
from dataclasses import dataclass, field

from boxcar.core.cores import usable_cores
from boxcar.core.errors import UsageError, flag

_CORES_A_PROCESS = 16
_MAX_PROCESSES, _MAX_REQUEST_BYTES = 64, 2**31 - 1  # the second is protobuf's own limit
_USUAL_REQUEST_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Exposure:
    """None leaves a setting at its default."""

    direct: bool = False
    inference_key: str | None = field(default=None, repr=False)
    max_request_bytes: int | None = None
    ingress_processes: int | None = None

    def __post_init__(self) -> None:
        for key in ("inference_key", "ingress_processes"):
            if self.direct and getattr(self, key) is not None:
                raise UsageError(f"{flag(key)} needs the ingress, which --direct leaves out.")
        if self.inference_key is not None and not re.fullmatch(r"[!-~]+", self.key or ""):
            raise UsageError(
                "--inference-key takes ASCII letters, digits and signs, without spaces."
            )
        ranges = {"max_request_bytes": _MAX_REQUEST_BYTES, "ingress_processes": _MAX_PROCESSES}
        for key, highest in ranges.items():
            value = getattr(self, key)
            if value is not None and not (isinstance(value, int) and 1 <= value <= highest):
                raise UsageError(f"{flag(key)} is a whole number from 1 to {highest}, not {value}.")

    @property
    def key(self) -> str | None:
        return self.inference_key and self.inference_key.strip()

    @property
    def largest_own_request(self) -> int:
        return self.max_request_bytes or _USUAL_REQUEST_BYTES

    @property
    def processes(self) -> int:
        usual = 1 if self.direct else math.ceil(usable_cores() / _CORES_A_PROCESS)
        return self.ingress_processes or usual
