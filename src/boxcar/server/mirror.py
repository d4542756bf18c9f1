"""The folder that Triton is pointed at: a private copy of the versions being served.

So a repository can be read-only, or be rebuilt or pruned, under a running server.
"""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from boxcar.core.contract import BLANK, BLANK_ENSEMBLE
from boxcar.core.errors import ModelError
from boxcar.core.files import write_atomically
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest
from boxcar.repository.configs import (
    CONFIG_FILE,
    Config,
    blank_config,
    blank_ensemble_config,
    config_text,
    pin_versions,
    read_config,
)
from boxcar.repository.store import Repository, models_of


@dataclass(frozen=True)
class Release:
    """One version of one detector, copied out of its repository."""

    manifest: Manifest
    version: int
    configs: list[Config]
    """The three steps', then the ensemble's."""
    folder: Path

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def trial_name(self) -> str:
        """Of the ensemble that tries this version before clients are moved to it."""
        return f"_trial.{self.name}"

    @property
    def graph(self) -> Path:
        return self.folder / str(self.configs[1].name) / GRAPH_FILE

    def can_run_beside(self, other: Release) -> bool:
        """Triton has one config for all of a model's versions, so that config must suit both."""
        mine, theirs = self.configs[1], other.configs[1]
        same_engine = (mine.platform, mine.input, mine.output) == (
            theirs.platform,
            theirs.input,
            theirs.output,
        )
        fits_batch = not mine.platform or mine.max_batch_size == theirs.max_batch_size
        return self.version != other.version and same_engine and fits_batch


class Mirror:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.root = scratch / "models"
        self.root.mkdir()

    def copy_release(self, repository: Repository, name: str, version: int) -> Release:
        manifest = repository.manifest(name, version)
        configs = [read_config(repository.root / model) for model in models_of(name)]
        if configs[-1].name != name or manifest.name != name:
            raise ModelError(f"{repository.root / name} was renamed. Build it with --name {name}.")
        folder = Path(tempfile.mkdtemp(prefix="release-", dir=self._scratch))
        try:
            for model in models_of(name):
                source = repository.root / model / str(version)
                shutil.copytree(source, folder / model, copy_function=_link_or_copy)
                for directory, _, _ in os.walk(folder / model):
                    Path(directory).chmod(0o700)  # the repository's may be read-only
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise ModelError(f"Cannot read {source}. Run `boxcar build` again.") from error
        return Release(manifest, version, configs, folder)

    def link_others(self, repository: Repository) -> list[str]:
        """Links the models that are no part of a detector, and returns their names."""
        others = [
            folder
            for folder in sorted(repository.root.glob("[!.]*"))
            if any(folder.glob("[0-9]*")) and not any(folder.glob(f"*/{MANIFEST_FILE}"))
        ]
        for folder in others:
            (self.root / folder.name).symlink_to(folder)
        names = [folder.name for folder in others]
        if BLANK in names and BLANK_ENSEMBLE not in names and _is_our_blank(self.root / BLANK):
            (self.root / BLANK_ENSEMBLE / "1").mkdir(parents=True)
            config = config_text(blank_ensemble_config())
            write_atomically(self.root / BLANK_ENSEMBLE / CONFIG_FILE, config)
        return names

    def show_steps(self, *releases: Release) -> list[str]:
        """Makes the steps hold exactly these versions, under the last one's configs."""
        for config in releases[-1].configs[:-1]:
            self._show(config, {r.version: r.folder / config.name for r in releases})
        return models_of(releases[-1].name)[:-1]

    def show_detector(self, release: Release) -> None:
        config = release.configs[1]
        self._show(config, {release.version: release.folder / config.name})

    def show_ensemble(self, release: Release, name: str | None = None) -> str:
        config = copy.deepcopy(release.configs[-1])
        config.name = name or release.name
        self._show(config, {release.version: release.folder / release.name})
        return str(config.name)

    def hide(self, *models: str) -> None:
        for model in models:
            shutil.rmtree(self.root / model, ignore_errors=True)

    def _show(self, config: Config, versions: dict[int, Path]) -> None:
        model = self.root / config.name
        model.mkdir(exist_ok=True)
        for link in model.glob("[0-9]*"):
            if link.readlink() != versions.get(int(link.name)):
                link.unlink()
        for version, folder in versions.items():
            if not (model / str(version)).is_symlink():
                (model / str(version)).symlink_to(folder)
        pinned = copy.deepcopy(config)
        pin_versions(pinned, sorted(versions))
        write_atomically(model / CONFIG_FILE, config_text(pinned))


def _is_our_blank(folder: Path) -> bool:
    return (folder / CONFIG_FILE).exists() and bool(read_config(folder) == blank_config())


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
