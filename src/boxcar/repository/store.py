"""A model repository on disk: its detectors and their versions.

A detector is four models. Each has a folder for every kept version, and the ensemble's config
names the one in use. That config is written last, so a build that dies leaves the old one.
"""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from boxcar.backends.registry import backend_of
from boxcar.core.cache import locked
from boxcar.core.contract import BLANK, STEPS, step_name
from boxcar.core.errors import ModelError
from boxcar.core.files import sha256_of, write_atomically
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest
from boxcar.repository.configs import (
    CONFIG_FILE,
    HEADER,
    blank_config,
    config_text,
    detector_configs,
    read_config,
)
from boxcar.repository.step_code import entry_code, step_files

KEPT_VERSIONS = 3

Stamp = list[tuple[Path, int, int]]


class Repository:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().absolute()

    def detectors(self) -> dict[str, int]:
        """The version in use of each detector that is built."""
        folders = sorted(self.root.iterdir()) if self.root.is_dir() else []
        versions = {folder.name: self.version_in_use(folder.name) for folder in folders}
        return {name: version for name, version in versions.items() if version}

    def stamp(self, name: str) -> Stamp:
        """Changes whenever the files of a detector's version in use do, or a build is repeated."""
        paths = [self.root / model / CONFIG_FILE for model in models_of(name)]
        version = str(self.version_in_use(name))
        for model in models_of(name):
            paths += files_under(self.root / model / version)
        statuses = ((path, path.stat()) for path in paths)
        return [(path, status.st_size, status.st_ctime_ns) for path, status in statuses]

    def offer_again(self, name: str) -> None:
        """Has a running server try the version in use again, if it had failed to load."""
        with suppress(OSError):  # it is read-only
            (self.root / name / str(self.version_in_use(name)) / MANIFEST_FILE).touch()

    def pinned(self, name: str, version: int) -> AbstractContextManager[None]:
        """Keeps a version from being pruned. A server holds this on what it serves."""
        return locked(self.root / name / str(version), shared=True)

    def version_in_use(self, name: str) -> int | None:
        if not (self.versions(name) and (self.root / name / CONFIG_FILE).exists()):
            return None
        steps = read_config(self.root / name).ensemble_scheduling.step
        version = steps[0].model_version if steps else None
        return version if version in self.versions(name) else None

    def versions(self, name: str) -> list[int]:
        manifests = (self.root / name).glob(f"*/{MANIFEST_FILE}")
        return sorted(int(path.parent.name) for path in manifests if path.parent.name.isdecimal())

    def manifest(self, name: str, version: int) -> Manifest:
        return Manifest.read(self.root / name / str(version))

    def graph(self, name: str, version: int) -> Path:
        return self.root / step_name(name, "detector") / str(version) / GRAPH_FILE

    def holds(self, name: str, fingerprint: str) -> bool:
        """Whether this very build is in use, and whole."""
        try:
            version = self.version_in_use(name)
            if version is None or self.manifest(name, version).fingerprint != fingerprint:
                return False
            manifest = self.manifest(name, version)
            configs = [blank_config(), *detector_configs(manifest, version)]
            return (
                all(read_config(self.root / config.name) == config for config in configs)
                and all(
                    (self.root / m / str(version) / MANIFEST_FILE).exists() for m in models_of(name)
                )
                and sha256_of(self.graph(name, version)) == manifest.graph_sha256
            )
        except (ModelError, OSError):
            return False

    def check_free(self, name: str) -> None:
        """Refuses to write over a model that someone else put there."""
        if self.root.exists() and not self.root.is_dir():
            raise ModelError(f"{self.root} is a file. Pass a directory as --repository.")
        for folder in (self.root / model for model in (*models_of(name), BLANK)):
            config = folder / CONFIG_FILE
            if config.exists():
                ours = HEADER.strip().encode() in config.read_bytes()
            else:
                ours = not any(folder.glob("[!.]*/model.*"))
            if not (ours or any(folder.glob(f"*/{MANIFEST_FILE}"))):
                raise ModelError(
                    f"{folder} holds a model that boxcar did not write. Move it, or pass another "
                    "--name or --repository."
                )

    def add(self, manifest: Manifest, graph: Path) -> int:
        """Makes this build the version in use."""
        with self._changing() as staging:
            name = manifest.name
            self._discard_unfinished(name)
            version = max(self.versions(name), default=0) + 1
            manifest = replace(
                manifest, graph_sha256=sha256_of(graph), earlier_versions=self._live_so_far(name)
            )
            for config, step in zip(
                detector_configs(manifest, version), (*STEPS, None), strict=True
            ):
                folder = staging / config.name / str(version)
                folder.mkdir(parents=True)
                manifest.write(folder)
                (folder.parent / CONFIG_FILE).write_text(config_text(config), encoding="utf-8")
                if step == "detector":
                    shutil.copyfile(graph, folder / GRAPH_FILE)
                if step and (step != "detector" or backend_of(manifest).runs_in_step):
                    _write_files(folder, step_files(step))
            with _uninterrupted():
                for model in models_of(name):
                    part = (
                        Path(model, str(version)) if (self.root / model).exists() else Path(model)
                    )
                    (staging / part).rename(self.root / part)
                self._use(manifest, version)
            self._prune(name)
        return version

    def roll_back(self, name: str) -> int:
        """Returns to the version that was live before the one in use."""
        self._require(name)
        with self._changing(), _uninterrupted():
            current = self._require(name)
            earlier = self._earlier_versions(name, current)
            if not earlier:
                raise ModelError(f"{name} has no version before {current} to go back to.")
            self._use(self.manifest(name, earlier[0]), earlier[0])
        return earlier[0]

    def remove(self, name: str) -> None:
        self._require(name)
        with self._changing() as staging, _uninterrupted():
            for model in reversed(models_of(name)):
                if (self.root / model).exists():
                    (self.root / model).rename(staging / model)

    def add_blank(self) -> None:
        (self.root / BLANK / "1").mkdir(parents=True, exist_ok=True)
        _update(self.root / BLANK / "1" / "model.py", entry_code(BLANK))
        _update(self.root / BLANK / CONFIG_FILE, config_text(blank_config()).encode())

    def _require(self, name: str) -> int:
        built = self.detectors()
        if name not in built:
            others = f"It has {', '.join(built)}." if built else "Check --repository."
            raise ModelError(f"{self.root} has no detector named {name}. {others}")
        return built[name]

    def _use(self, manifest: Manifest, version: int) -> None:
        for config in detector_configs(manifest, version):
            _update(self.root / config.name / CONFIG_FILE, config_text(config).encode())

    def _discard_unfinished(self, name: str) -> None:
        """Step folders that a killed build moved in before the ensemble's own."""
        finished = self.versions(name)
        for model in models_of(name):
            for folder in (self.root / model).glob("[0-9]*"):
                if folder.name.isdecimal() and int(folder.name) not in finished:
                    shutil.rmtree(folder)

    def _earlier_versions(self, name: str, version: int) -> list[int]:
        """The kept versions that were live before this one, latest first."""
        kept = self.versions(name)
        recorded = self.manifest(name, version).earlier_versions
        if recorded is None:
            return [other for other in reversed(kept) if other < version]
        return [other for other in recorded if other in kept]

    def _live_so_far(self, name: str) -> tuple[int, ...] | None:
        """The version in use and those before it. None where damage hides them."""
        try:
            live = self.version_in_use(name)
            return None if live is None else (live, *self._earlier_versions(name, live))
        except ModelError:
            return None

    def _prune(self, name: str) -> None:
        """Those that were rolled back go first, and those that a rollback would reach go last."""
        newest_first = self.versions(name)[::-1]
        by_worth = dict.fromkeys([*(self._live_so_far(name) or ()), *newest_first])
        for version in list(by_worth)[KEPT_VERSIONS:]:
            with suppress(BlockingIOError), locked(self.root / name / str(version), wait=False):
                for model in reversed(models_of(name)):
                    shutil.rmtree(self.root / model / str(version), ignore_errors=True)

    @contextmanager
    def _changing(self) -> Iterator[Path]:
        """Locks the repository, and yields a folder on its file system."""
        # Triton takes every top-level folder for a model, hidden ones too.
        staging = self.root / BLANK / ".staging"
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with locked(self.root):
                self.add_blank()
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                try:
                    yield staging
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
        except OSError as error:
            raise ModelError(f"Cannot write to {self.root}: {error.strerror}.") from error


def models_of(name: str) -> list[str]:
    """In the order they depend on each other."""
    return [*(step_name(name, step) for step in STEPS), name]


def files_under(folder: Path) -> list[Path]:
    """In a fixed order, and without the bytecode that another Triton may have left."""
    return [
        Path(directory, file)
        for directory, _, files in sorted(os.walk(folder))
        for file in sorted(files)
        if not file.endswith(".pyc")
    ]


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for relative, content in files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_bytes(content)


def _update(path: Path, content: bytes) -> None:
    """Leaves an equal file alone, because a polling Triton reloads whatever is touched."""
    if not (path.exists() and path.read_bytes() == content):
        write_atomically(path, content)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
