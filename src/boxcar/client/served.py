"""The detector that a long run started with, and noticing when another takes its place."""

import hashlib
import json
from dataclasses import asdict

from boxcar.client.sync import Client
from boxcar.core.geometry import Resize


class ServedDetector:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.description = client._describe()

    @property
    def identity(self) -> str:
        """Differs between detectors that would give different answers."""
        described = asdict(self.description)
        # `build` and the family say as much.
        for key in ("precision", "runs_on", "task", "resize", "at_once"):
            del described[key]
        if self.description.build:  # which knows the same build under another number
            del described["version"]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]

    def resize(self) -> Resize | None:
        """What frames may be shrunk to before they are sent. Another version may need more."""
        return None if self.has_switched() else self.description.resize

    def has_switched(self) -> bool:
        """From the versions in the answers so far, which costs no request."""
        return not self._client._versions_seen() <= {self.description.version}

    def was_replaced(self) -> bool:
        """Asks the server too, for another build may have taken the same version number."""
        if self.has_switched():
            return True
        now = self._client._describe()
        return now.version == self.description.version and now != self.description
