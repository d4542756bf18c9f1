"""How a build asks for TensorRT plans. Checking one needs a Triton, so `server` makes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from boxcar.core.manifest import Manifest
from boxcar.repository.plans import Plans


class PlanMaker(Protocol):
    """Builds and checks the TensorRT plans of a new version."""

    def __call__(
        self,
        manifest: Manifest,
        graph: Path,
        stages: Mapping[str, Path],
        kept: Plans,
        scratch: Path,
    ) -> Plans:
        """Returns the plans for the version to hold. It writes new ones into `scratch`.

        `stages` are the second stages' graphs, by key. `kept` are plans of these very graphs that
        the repository has already.
        """
