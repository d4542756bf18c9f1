"""`boxcar.build`. It lives here because a TensorRT plan is checked in a private Triton."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar.build.api import DEFAULT_REPOSITORY, BuildRequest
from boxcar.core.errors import needs_extra

if TYPE_CHECKING:
    from boxcar.repository.store import Repository


def build(
    model: str | PathLike[str] | None = None,
    repository: str | PathLike[str] = DEFAULT_REPOSITORY,
    **settings: Any,
) -> Path:
    """Writes a detector into a Triton model repository, and returns the repository's path.

    `model` is what `boxcar build` takes as MODEL, or None for DETR-ResNet-50. `settings` are
    the flags of `boxcar build`, with underscores: `name="cars"`, `max_batch=8`. With `stage=True`,
    clients do not get the new version until `boxcar promote` makes it live.
    For TensorRT, it also writes checked plans if this machine can build them.
    """
    from boxcar.build.settings import BuildSettings  # pydantic would slow `import boxcar`

    stage = bool(settings.pop("stage", False))
    request = BuildRequest.of(model, BuildSettings.of(settings))
    return build_with_plans(request, repository, stage).root


def build_with_plans(request: BuildRequest, root: str | PathLike[str], stage: bool) -> Repository:
    with needs_extra("build"):
        from boxcar.build.builder import build_into
        from boxcar.repository.store import Repository
        from boxcar.server.plan_building import make_plans

        return build_into(Repository(root), request, stage, make_plans)
