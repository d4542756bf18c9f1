"""`boxcar.build`."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar.core.errors import needs_extra

if TYPE_CHECKING:
    from boxcar.build.settings import BuildSettings

DEFAULT_REPOSITORY = "model_repository"


def is_pipeline(model: str | PathLike[str] | None) -> bool:
    return str(model).lower().endswith((".yaml", ".yml")) and not str(model).startswith("hf:")


def settings_for(model: str | PathLike[str] | None, flags: BuildSettings) -> BuildSettings:
    """The flags, with the keys at the top of a pipeline's file for those that are not given."""
    if not is_pipeline(model):
        return flags
    with needs_extra("build"):
        from boxcar.build.pipelines.file import PipelineFile
    return PipelineFile.read(str(model)).settings.updated(**flags.given())


def build(
    model: str | PathLike[str] | None = None,
    repository: str | PathLike[str] = DEFAULT_REPOSITORY,
    **settings: Any,
) -> Path:
    """Writes a detector into a Triton model repository, and returns the repository's path.

    `model` is what `boxcar build` takes as MODEL, or None for DETR-ResNet-50. `settings` are
    the flags of `boxcar build`, with underscores: `name="cars"`, `max_batch=8`. With `stage=True`,
    clients do not get the new version until `boxcar promote` makes it live.
    """
    from boxcar.build.settings import BuildSettings  # pydantic would slow `import boxcar`

    stage = bool(settings.pop("stage", False))
    checked = BuildSettings.of(settings)
    with needs_extra("build"):
        from boxcar.build.builder import build_into
        from boxcar.repository.store import Repository

        return build_into(Repository(repository), model, checked, stage).root
