"""The detector that a long run started with, and noticing when another takes its place."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from itertools import product
from typing import Any

from boxcar.client.sync import Client
from boxcar.core.errors import RequestError, UsageError
from boxcar.core.geometry import Resize
from boxcar.core.second_stage import SecondStage


class ServedDetector:
    """A detector as it was when a run started, so that the run never mixes two versions."""

    def __init__(self, client: Client, options: Mapping[str, Any]) -> None:
        self._client, self._options = client, options
        described = client._describe()
        try:
            self.description = described.asked_for(options)
        except RequestError as error:
            raise UsageError(str(error)) from error

    @property
    def identity(self) -> str:
        """A hash that differs between detectors which would give different answers."""
        described = asdict(self.description)
        # These follow from `build` and the family.
        for key in ("precision", "runs_on", "task", "resize", "at_once", "outputs"):
            del described[key]
        # Journals hold this hash, so an option that has its default must not change it.
        for key, usual in {"masks": True, "region": [], "min_size": 0}.items():
            if described["defaults"].get(key) == usual:
                del described["defaults"][key]
        newer = ("every", "threshold", "shares", "values", "phrases")
        for stage, key in product(described["then"], newer):
            if stage[key] == getattr(SecondStage, key):
                del stage[key]
        if not described["then"]:
            del described["then"]
        if self.description.build:  # the same build may come back under another number
            del described["version"]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]

    def resize(self) -> Resize | None:
        """How frames may be shrunk before they are sent. None once the version has switched."""
        return None if self.has_switched() else self.description.resize

    def has_switched(self) -> bool:
        """Whether an answer so far came from another version. It costs no request."""
        return len(self._client._versions_seen() | {self.description.version} - {0}) > 1

    def was_replaced(self) -> bool:
        """Like `has_switched`, but asks the server too: another build may have the same number."""
        if self.has_switched():
            return True
        now = self._client._describe().asked_for(self._options)
        return now.version == self.description.version and now != self.description
