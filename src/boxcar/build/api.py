"""What the commands need to know of a build before they import its heavy packages."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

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
