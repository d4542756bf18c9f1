"""Changing a model repository: adding, promoting, rolling back and removing versions."""

from __future__ import annotations

import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from boxcar.core.cache import locked
from boxcar.core.contract import BLANK, STAGED_SUFFIX, STEPS, step_name
from boxcar.core.errors import ModelError
from boxcar.core.files import write_atomically, write_files
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest
from boxcar.repository.configs import (
    CONFIG_FILE,
    Config,
    blank_config,
    can_share_configs,
    config_text,
    detector_configs,
    for_versions,
)
from boxcar.repository.history import Entry, History, now
from boxcar.repository.plans import Plans, write_plans
from boxcar.repository.reader import RepositoryReader, file_holds, models_of
from boxcar.repository.stage_models import STAGES_FOLDER, lay_out_stages, remove_stages
from boxcar.repository.step_code import (
    LIBRARY_FOLDER,
    entry_code,
    own_files,
    python_steps,
    step_files,
)

KEPT_VERSIONS = 3


class Repository(RepositoryReader):
    """A repository that can be changed. Builds and the release commands call it.

    Each change locks the whole repository, prepares its files in a staging folder, and renames them
    into place. The ensemble's config names the live version and is written last, so a change that
    is killed leaves the old version live.
    """

    def request_retry(self, name: str, version: int) -> None:
        """Touches a version's manifest, so that a server which failed to load it tries again."""
        with suppress(OSError):  # it is read-only
            (self.root / name / str(version) / MANIFEST_FILE).touch()

    def upgrade(self, name: str) -> list[int]:
        """Gives every kept version this boxcar's step code. Returns those that lacked it."""
        with self._changing() as staging, _uninterrupted():
            live = self.require(name)
            if upgraded := self._write_step_code(name, staging):
                manifest = self.manifest(name, live)
                lay_out_stages(self.root, manifest, live, self.stage_graphs(name, live), staging)
                self._write_configs(detector_configs(manifest, live))
        return upgraded

    def add(
        self,
        manifest: Manifest,
        graph: Path,
        entry: Entry | None = None,
        stage: bool = False,
        stage_graphs: Mapping[str, Path] | None = None,
        plans: Plans | None = None,
    ) -> int:
        """Makes this build the version in use, or the staged one. `entry` goes in its history."""
        with self._changing() as staging:
            name = manifest.name
            if stage:
                self.check_can_stage(name)
            self._discard_unfinished(name)
            history = self.history(name)
            version = max(history.entries, default=0) + 1
            history.entries[version] = replace(entry or Entry(0), version=version, built_at=now())
            configs = detector_configs(manifest, version)
            for config, step in zip((*configs[:3], configs[-1]), (*STEPS, None), strict=True):
                folder = staging / config.name / str(version)
                folder.mkdir(parents=True)
                manifest.write(folder)
                (folder.parent / CONFIG_FILE).write_text(config_text(config), encoding="utf-8")
                if step == "detector":
                    shutil.copyfile(graph, folder / GRAPH_FILE)
                if step and step in python_steps(manifest):
                    write_files(folder, step_files(step))
            for key, source in (stage_graphs or {}).items():
                (folder / STAGES_FOLDER).mkdir(exist_ok=True)
                shutil.copyfile(source, folder / STAGES_FOLDER / f"{key}.onnx")
            if plans:
                write_plans(staging, manifest, version, plans)
            with _uninterrupted():
                for model in models_of(name):
                    is_new = not (self.root / model).exists()
                    part = Path(model) if is_new else Path(model, str(version))
                    (staging / part).rename(self.root / part)
                history.staged = version if stage else history.staged
                history.write(self.root / name)
                if not stage:
                    self._go_live(history, manifest, version, "build", staging)
            self._prune(name, history)
        return version

    def add_plans(self, name: str, version: int, plans: Plans) -> None:
        """Puts plans into a version that is built already, in place of those that it has."""
        with self._changing() as staging, _uninterrupted():
            manifest = self.manifest(name, version)
            write_plans(self.root, manifest, version, plans)
            if version == self.version_in_use(name):
                lay_out_stages(
                    self.root, manifest, version, self.stage_graphs(name, version), staging
                )

    def promote(self, name: str, staged: int, live: int) -> None:
        """Makes the staged version live, unless either has changed since they were compared."""
        with self._changing() as staging, _uninterrupted():
            current, history = self.require(name), self.history(name)
            if (current, history.staged) != (live, staged):
                raise ModelError(f"{name} changed while it was compared. Promote it again.")
            self._go_live(history, self.manifest(name, staged), staged, "promote", staging)

    def record_comparison(self, name: str, version: int, comparison: dict[str, Any]) -> None:
        with self._changing():
            self.require(name)
            history = self.history(name)
            history.entry(version).add_comparison(comparison)
            history.write(self.root / name)

    def roll_back(self, name: str, to: int | None = None) -> int:
        """Returns to a version that was live: by default, the one before that in use."""
        self.require(name)
        with self._changing() as staging, _uninterrupted():
            current, history, kept = self.require(name), self.history(name), self.versions(name)
            if to is None:
                to = next((version for version in history.chain[1:] if version in kept), None)
            if to is None:
                raise ModelError(f"{name} has no version before {current} to go back to.")
            if to not in kept:
                listed = ", ".join(map(str, kept))
                raise ModelError(f"{name} has no version {to}. Those that are kept are {listed}.")
            entry = history.entry(to)
            if entry.built_at and not entry.live:
                raise ModelError(
                    f"Version {to} of {name} was never live. `boxcar promote` checks a staged "
                    "version, and then makes it so."
                )
            self._go_live(history, self.manifest(name, to), to, "rollback", staging)
            if to == current:
                self.request_retry(name, to)
        return to

    def remove(self, name: str) -> None:
        """Deletes a detector and its versions. A name like `detect.staged` only unstages."""
        base = name.removesuffix(STAGED_SUFFIX)
        if name not in self.detectors() and base in self.detectors():
            with self._changing():
                self.staged(base)
                replace(self.history(base), staged=None).write(self.root / base)
            return
        self.require(name)
        with self._changing() as staging, _uninterrupted():
            for model in reversed(models_of(name)):
                if (self.root / model).exists():
                    (self.root / model).rename(staging / model)
            remove_stages(self.root, name, keep=())

    def add_blank(self) -> None:
        (self.root / BLANK / "1").mkdir(parents=True, exist_ok=True)
        _update(self.root / BLANK / "1" / "model.py", entry_code(BLANK))
        _update(self.root / BLANK / CONFIG_FILE, config_text(blank_config()).encode())

    def _go_live(
        self, history: History, manifest: Manifest, version: int, how: str, staging: Path
    ) -> None:
        """Switches the configs to this version. After each write, the repository still loads."""
        name, configs = manifest.name, detector_configs(manifest, version)
        self._write_step_code(name, staging)  # the configs suit only this boxcar's steps
        lay_out_stages(self.root, manifest, version, self.stage_graphs(name, version), staging)
        with suppress(ModelError):  # the version in use is damaged
            if (live := self.version_in_use(name)) and live != version:
                before = detector_configs(self.manifest(name, live), live)
                if can_share_configs(before, configs):
                    steps = [for_versions(config, [live, version]) for config in configs[:-1]]
                    self._write_configs([*steps, configs[-1]])
        self._write_configs(configs)
        remove_stages(self.root, name, [Path(each.name, str(version)) for each in configs])
        history.go_live(version, how, now())
        history.write(self.root / name)

    def _write_step_code(self, name: str, staging: Path) -> list[int]:
        """Brings each outdated version up to today's format and code. Returns those versions."""
        outdated = self.outdated(name)
        for version in outdated:
            manifest, stored = self.manifest(name, version), self.stored_graph(name, version)
            if (graph := self.graph(name, version)) != stored:
                write_atomically(stored, graph.read_bytes())
            for model in models_of(name):
                (self.root / model / str(version)).mkdir(parents=True, exist_ok=True)
                manifest.write(self.root / model / str(version))
            # The code goes last, so that an upgrade which is killed is done again.
            for step in python_steps(manifest):
                folder = self.root / step_name(name, step) / str(version)
                fresh = staging / f"code-{step}-{version}"
                write_files(fresh, step_files(step))
                with suppress(FileNotFoundError):
                    (folder / LIBRARY_FOLDER).rename(fresh / "replaced")
                for part in (LIBRARY_FOLDER, *own_files(step)):
                    (fresh / part).replace(folder / part)
        return outdated

    def _write_configs(self, configs: list[Config]) -> None:
        for config in configs:
            _update(self.root / config.name / CONFIG_FILE, config_text(config).encode())

    def _discard_unfinished(self, name: str) -> None:
        """Deletes the step folders that a killed build left behind."""
        finished = self.versions(name)
        for model in models_of(name):
            for folder in (self.root / model).glob("[0-9]*"):
                if folder.name.isdecimal() and int(folder.name) not in finished:
                    shutil.rmtree(folder)

    def _prune(self, name: str, history: History) -> None:
        """Deletes surplus versions' files. Those that a rollback would return to go last."""
        kept = [version for version in self.versions(name) if version != history.staged]
        by_priority = dict.fromkeys(v for v in (*history.chain, *reversed(kept)) if v in kept)
        for version in list(by_priority)[KEPT_VERSIONS:]:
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


def _update(path: Path, content: bytes) -> None:
    """Writes a file only if it differs, because a polling Triton reloads whatever is touched."""
    if not file_holds(path, content):
        write_atomically(path, content)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the block ends."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
