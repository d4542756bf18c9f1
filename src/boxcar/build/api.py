"""What the commands need to know of a build before they import its heavy packages."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

from boxcar.core.errors import UsageError, needs_extra

if TYPE_CHECKING:
    from boxcar.build.pipelines.file import PipelineFile
    from boxcar.build.settings import BuildSettings

DEFAULT_REPOSITORY = "model_repository"


def is_pipeline(model: str | PathLike[str] | None) -> bool:
    return str(model).lower().endswith((".yaml", ".yml")) and not str(model).startswith("hf:")


@dataclass(frozen=True)
class BuildRequest:
    """What a user asked to build: a model or a pipeline, and the flags."""

    model: str | PathLike[str] | None
    flags: BuildSettings
    pipeline: PipelineFile | None = None

    @classmethod
    def of(cls, model: str | PathLike[str] | None, flags: BuildSettings) -> BuildRequest:
        """Reads the pipeline's file, if `model` is one."""
        if not is_pipeline(model):
            return cls(model, flags)
        with needs_extra("build"):
            from boxcar.build.pipelines.file import PipelineFile
        file = PipelineFile.read(str(model))
        if flags.whole_image_task and file.entries:
            raise UsageError(
                f"--task {flags.task} finds no objects for the `then` of {file.path.name}. "
                "Leave it out."
            )
        return cls(model, flags, file)

    @property
    def settings(self) -> BuildSettings:
        """The flags, and the keys at the top of the pipeline's file that no flag replaces."""
        return self.pipeline.settings.updated(**self.flags.given()) if self.pipeline else self.flags
