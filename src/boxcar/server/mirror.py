"""The folder that Triton is pointed at: a private copy of the versions being served.

So a repository can be read-only, or be rebuilt, overwritten or moved, under a running server.
"""

from __future__ import annotations

import copy
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from boxcar.backends.backend import GpuBackend
from boxcar.backends.engines.engine import Engine
from boxcar.backends.registry import backend_of
from boxcar.core.contract import (
    BLANK,
    BLANK_ENSEMBLE,
    BUILD_ID,
    NOTICES,
    PRECISION,
    RUNS_ON,
    STAGED_SUFFIX,
)
from boxcar.core.errors import ModelError
from boxcar.core.files import sha256_of, write_atomically
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest
from boxcar.repository.configs import (
    CONFIG_FILE,
    Config,
    blank_config,
    blank_ensemble_config,
    can_share_configs,
    config_text,
    detector_configs,
    for_versions,
    pin_versions,
    read_config,
)
from boxcar.repository.store import Repository, files_under, models_of

_SPARE_VERSIONS_FROM = 1_000_000
# The steps of format 1 read HEIC with pi-heif, which gets no more fixes. Its successor stands in.
_PI_HEIF = "from pillow_heif import register_heif_opener\n"


@dataclass(frozen=True)
class Release:
    """One version of one detector, copied out of its repository."""

    manifest: Manifest
    version: int
    configs: list[Config]
    """The three steps', then the ensemble's."""
    folder: Path
    digest: str
    """Of its files and configs."""
    graph_sha256: str
    step_version: int
    """The number under which Triton knows its steps. Clients see `version`."""
    runs_on: str = ""
    """The library and the device, once they are settled."""
    is_staged: bool = False

    @property
    def name(self) -> str:
        """As clients call it."""
        return self.manifest.name

    @property
    def stored_name(self) -> str:
        return self.name.removesuffix(STAGED_SUFFIX) if self.is_staged else self.name

    @property
    def trial_name(self) -> str:
        """Of the ensemble that tries this version before clients are moved to it."""
        return f"_trial.{self.name}"

    @property
    def graph(self) -> Path:
        return self.folder / str(self.configs[1].name) / GRAPH_FILE

    @property
    def build_id(self) -> str:
        """With the ensemble's description, it settles every answer."""
        deciding = (self.graph_sha256, self.manifest.resize, self.manifest.precision)
        return hashlib.sha256(repr(deciding).encode()).hexdigest()[:16]

    def running(self, engine: Engine, device: str) -> Release:
        """As it is served with this engine, whose precision may not be the one asked for."""
        configs = copy.deepcopy(self.configs)
        if isinstance(backend := backend_of(self.manifest), GpuBackend):
            backend.configure(configs[1], self.graph, self.manifest, engine)
        manifest = replace(self.manifest, precision=engine.precision)
        runs_on = f"{engine.library} on {device}"
        return replace(self, manifest=manifest, configs=configs, runs_on=runs_on)

    def numbered_apart_from(self, other: Release | None) -> Release:
        """A build copied over another can have its number, yet the two must run side by side."""
        if other is None or other.step_version != self.step_version:
            return self
        return replace(self, step_version=_SPARE_VERSIONS_FROM + self.version)

    def can_run_beside(self, other: Release) -> bool:
        return can_share_configs(self.configs, other.configs)


class Mirror:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.root = scratch / "models"
        self.root.mkdir()
        self._has_blank_ensemble = False

    def copy_release(
        self, repository: Repository, name: str, version: int, staged: bool = False
    ) -> Release:
        """A staged version becomes a detector of its own, so it shares no queue with the live."""
        served = name + STAGED_SUFFIX * staged
        models = models_of(served)
        folder = Path(tempfile.mkdtemp(prefix="release-", dir=self._scratch))
        try:
            for stored, model in zip(models_of(name), models, strict=True):
                _copy_folder(repository.root / stored / str(version), folder / model)
            built = repository.manifest(name, version)
            manifest = replace(built, name=served)
            configs = (
                detector_configs(manifest, version) if staged else repository.configs(name, version)
            )
            if configs[-1].name != served or built.name != name:
                raise ModelError(
                    f"{repository.root / name} was renamed. Build it with --name {name}."
                )
            hashes = {path.relative_to(folder): sha256_of(path) for path in files_under(folder)}
            graph_sha256 = hashes.get(Path(models[1], GRAPH_FILE), "")
            manifests = {hashes.get(Path(model, MANIFEST_FILE)) for model in models}
            if len(manifests) > 1 or manifest.graph_sha256 not in (None, graph_sha256):
                raise ModelError(
                    f"{repository.graph(name, version)} and the files around it are damaged, or "
                    "are not all from one build. Finish copying them, or run `boxcar build` again."
                )
            (folder / models[0] / "pi_heif.py").write_text(_PI_HEIF)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        digest = hashlib.sha256(repr((hashes, configs)).encode()).hexdigest()
        return Release(
            manifest, version, configs, folder, digest, graph_sha256, version, is_staged=staged
        )

    def copy_others(self, repository: Repository) -> list[str]:
        """Copies the models that are no part of a detector, and returns their names."""
        others = [
            folder
            for folder in sorted(repository.root.glob("[!.]*"))
            if any(folder.glob("[0-9]*")) and not any(folder.glob(f"*/{MANIFEST_FILE}"))
        ]
        for folder in others:
            _copy_folder(folder, self.root / folder.name)
        names = [folder.name for folder in others]
        if BLANK in names and BLANK_ENSEMBLE not in names and _is_our_blank(self.root / BLANK):
            (self.root / BLANK_ENSEMBLE / "1").mkdir(parents=True)
            self._has_blank_ensemble = True
            self.write_notices("{}")
        return names

    def write_notices(self, text: str) -> bool:
        """Into the one config that needs no process to be loaded again, if there is that one."""
        if self._has_blank_ensemble:
            config = blank_ensemble_config()
            config.parameters[NOTICES].string_value = text
            write_atomically(self.root / BLANK_ENSEMBLE / CONFIG_FILE, config_text(config))
        return self._has_blank_ensemble

    def write_steps(self, *releases: Release) -> list[str]:
        """Makes the steps hold exactly these versions, under the last one's configs."""
        for config, other in zip(releases[-1].configs[:-1], releases[0].configs, strict=False):
            folders = {release.step_version: release.folder / config.name for release in releases}
            self._write(for_versions(config, other, list(folders)), folders)
        return models_of(releases[-1].name)[:-1]

    def write_detector(self, release: Release) -> None:
        """One instance of it, for a check."""
        config = copy.deepcopy(release.configs[1])
        del config.instance_group[1:]
        for group in config.instance_group:
            group.count = 1
        self._write(config, {release.step_version: release.folder / config.name})

    def write_ensemble(self, release: Release, name: str | None = None) -> str:
        config = copy.deepcopy(release.configs[-1])
        config.name = name or release.name
        config.parameters[BUILD_ID].string_value = release.build_id
        config.parameters[PRECISION].string_value = release.manifest.precision
        config.parameters[RUNS_ON].string_value = release.runs_on
        for step in config.ensemble_scheduling.step:
            step.model_version = release.step_version
        self._write(config, {release.version: release.folder / release.name})
        return str(config.name)

    def mark_changed(self, model: str) -> None:
        """Triton loads a model again only if its files are newer."""
        for entry in (self.root / model).glob("*/*.py"):
            entry.touch()

    def remove(self, *models: str) -> None:
        for model in models:
            shutil.rmtree(self.root / model, ignore_errors=True)

    def keep_only(self, models: Collection[str]) -> None:
        self.remove(*(path.name for path in self.root.iterdir() if path.name not in models))

    def _write(self, config: Config, versions: dict[int, Path]) -> None:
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


def _copy_folder(source: Path, target: Path) -> None:
    """Real copies: through a link, a later write to the repository would reach what is served."""
    try:
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(".staging", "__pycache__"))
    except OSError as error:
        # copytree gathers each file's failure as its source, its target and the reason.
        reason = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise ModelError(f"Cannot copy {source} to {target} ({reason}).") from error
    finally:
        for directory, _, files in os.walk(target):
            Path(directory).chmod(0o700)  # the repository's may be read-only
            # A step writes bytecode whatever its environment says, unless a file has that name.
            # Triton would see a change, and load the model once more at the next chance.
            if any(file.endswith(".py") for file in files):
                Path(directory, "__pycache__").touch()
