"""A model repository on disk: its detectors and their versions.

A detector is four models. Each has a folder for every kept version, and the ensemble's config
names the one in use. That config is written last, so a build that dies leaves the old one.
A staged version has its folders too, but only the history names it.

A version of a pipeline keeps its second stages' graphs in the ensemble's folder. Versions can
differ in their stages, so only the live one's are laid out as models, which a bare Triton loads.
"""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boxcar.core.cache import locked
from boxcar.core.contract import BLANK, STAGED_SUFFIX, STEPS, step_name
from boxcar.core.errors import ModelError
from boxcar.core.files import sha256_of, write_atomically, write_files
from boxcar.core.local_paths import local_path
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest
from boxcar.repository.configs import (
    CONFIG_FILE,
    HEADER,
    Config,
    blank_config,
    can_share_configs,
    config_text,
    detector_configs,
    for_versions,
    read_config,
)
from boxcar.repository.history import Entry, History, now
from boxcar.repository.migration import migrate, migrated_graph
from boxcar.repository.plans import Plan, Plans, read_plans, write_plans
from boxcar.repository.stage_models import STAGES_FOLDER, lay_out_stages, remove_stages
from boxcar.repository.step_code import (
    LIBRARY_FOLDER,
    entry_code,
    own_files,
    python_steps,
    step_files,
)

KEPT_VERSIONS = 3
_SYNC_INSTEAD = (
    "Use a local folder, and sync it with `rclone sync DIR REMOTE:BUCKET/models --checksum`. "
    'See "An object store" in docs/deployment.md.'
)

Stamp = tuple[tuple[Path, int, int], ...]


class Repository:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = local_path(root, "The repository", _SYNC_INSTEAD).expanduser().absolute()

    def detectors(self) -> dict[str, int]:
        """The version in use of each detector that is built."""
        folders = sorted(self.root.iterdir()) if self.root.is_dir() else []
        versions = {folder.name: self.version_in_use(folder.name) for folder in folders}
        return {name: version for name, version in versions.items() if version}

    def stamp(self, name: str, version: int) -> Stamp:
        """Changes whenever a version's graph or manifest does, or its build is repeated."""
        manifest = self.root / name / str(version) / MANIFEST_FILE
        graphs = self.stage_graphs(name, version).values()
        return stamp_of([self._stored_graph(name, version), manifest, *graphs])

    def own_models(self) -> list[str]:
        """The names of the models that users put there, which are no part of a detector."""
        return [
            folder.name
            for folder in sorted(self.root.glob("[!.]*"))
            if folder.name != BLANK
            and any(folder.glob("[0-9]*"))
            and not any(folder.glob(f"*/{MANIFEST_FILE}"))
        ]

    def offer_again(self, name: str, version: int) -> None:
        """Has a running server try a version again, if it had failed to load."""
        with suppress(OSError):  # it is read-only
            (self.root / name / str(version) / MANIFEST_FILE).touch()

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
        lift = partial(migrate, self._stored_graph(name, version))
        return Manifest.read(self.root / name / str(version), lift)

    def graph(self, name: str, version: int) -> Path:
        """The graph that `manifest` describes."""
        return migrated_graph(self._stored_graph(name, version))

    def stage_graphs(self, name: str, version: int) -> dict[str, Path]:
        """The graphs of a pipeline's second stages, by key."""
        files = (self.root / name / str(version) / STAGES_FOLDER).glob("*.onnx")
        return {file.stem: file for file in sorted(files)}

    def plans(self, name: str, version: int) -> dict[str, Plan]:
        """The checked TensorRT plans that a version holds."""
        return read_plans(self.root, self.manifest(name, version), version)

    def damaged_graph(self, name: str, version: int) -> Path | None:
        """The first of a version's graphs that is missing, or is not the one that was built."""
        manifest, folder = self.manifest(name, version), self.root / name / str(version)
        models = {self.graph(name, version): manifest} | {
            folder / STAGES_FOLDER / f"{key}.onnx": each
            for key, each in manifest.then_models.items()
        }
        faulty = (f for f, m in models.items() if not f.is_file() or sha256_of(f) != m.graph_sha256)
        return next(faulty, None)

    def _stored_graph(self, name: str, version: int) -> Path:
        return self.root / step_name(name, "detector") / str(version) / GRAPH_FILE

    def history(self, name: str) -> History:
        """Reads the history, and corrects it by the configs, which say what is really live.

        A kill can leave the file out of date, or there may be none.
        """
        history, kept = History.read(self.root / name), self.versions(name)
        try:
            live = self.version_in_use(name)
        except ModelError:  # a build is how a damaged config gets replaced
            live = None
        if history is None:
            history = History()
            for version in (version for version in kept if version < (live or 0)):
                history.go_live(version, None, None)
        for version in kept:
            history.entry(version)
        if live:
            history.go_live(live, None, None)
        if history.staged not in kept:
            history.staged = None
        return history

    def outdated(self, name: str) -> list[int]:
        """The kept versions whose step code is not this boxcar's. A bare Triton would run that."""
        code, stale = {step: step_files(step) for step in STEPS}, []
        for version in self.versions(name):
            with suppress(ModelError):  # a damaged version never goes live
                for step in python_steps(self.manifest(name, version)):
                    folder = self.root / step_name(name, step) / str(version)
                    if not all(_holds(folder / path, text) for path, text in code[step].items()):
                        stale.append(version)
                        break
        return stale

    def upgrade(self, name: str) -> list[int]:
        """Gives every kept version this boxcar's step code. Returns those that lacked it."""
        with self._changing() as staging, _uninterrupted():
            live = self.require(name)
            if upgraded := self._write_step_code(name, staging):
                manifest = self.manifest(name, live)
                lay_out_stages(self.root, manifest, live, self.stage_graphs(name, live), staging)
                self._write_configs(detector_configs(manifest, live))
        return upgraded

    def holding(self, name: str, fingerprint: str, staged: bool = False) -> int | None:
        """The live version, or the staged one, if it has this fingerprint and all its files."""
        try:
            version = self.history(name).staged if staged else self.version_in_use(name)
            if version is None or self.manifest(name, version).fingerprint != fingerprint:
                return None
            manifest = self.manifest(name, version)
            configs = [] if staged else [blank_config(), *detector_configs(manifest, version)]
            whole = (
                all(read_config(self.root / config.name) == config for config in configs)
                and all(
                    (self.root / m / str(version) / MANIFEST_FILE).exists() for m in models_of(name)
                )
                and not self.damaged_graph(name, version)
            )
        except (ModelError, OSError):
            return None
        return version if whole else None

    def check_can_stage(self, name: str) -> None:
        built = self.detectors()
        if name not in built:
            raise ModelError(
                f"{self.root} has no live version of {name} to stage one beside. Check --name and "
                "--repository, or build the first without --stage."
            )
        if name + STAGED_SUFFIX in built:
            raise ModelError(
                f"A staged version is called as {name}{STAGED_SUFFIX}, which is another detector "
                "here. Build that one under another name, and remove it."
            )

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
        self.history(name)  # so that a damaged one stops a build before it starts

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
                    part = (
                        Path(model, str(version)) if (self.root / model).exists() else Path(model)
                    )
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

    def staged(self, name: str) -> int:
        self.require(name)
        if (version := self.history(name).staged) is None:
            raise ModelError(f"{name} has no staged version. Make one with `boxcar build --stage`.")
        return version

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
                self.offer_again(name, to)
        return to

    def remove(self, name: str) -> None:
        """Deletes a detector with all its versions.

        A name like `detect.staged` withdraws only that one.
        """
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

    def require(self, name: str) -> int:
        """Returns a detector's live version. Raises if there is no such detector."""
        built = self.detectors()
        if name not in built:
            others = f"It has {', '.join(built)}." if built else "Check --repository."
            raise ModelError(f"{self.root} has no detector named {name}. {others}")
        return built[name]

    def _go_live(
        self, history: History, manifest: Manifest, version: int, how: str, staging: Path
    ) -> None:
        """Switches the configs to this version, in an order that always leaves a repository that
        loads.
        """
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
            manifest, stored = self.manifest(name, version), self._stored_graph(name, version)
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
        """Deletes the oldest versions' files, and first those of versions that were rolled back."""
        kept = [version for version in self.versions(name) if version != history.staged]
        by_worth = dict.fromkeys(v for v in (*history.chain, *reversed(kept)) if v in kept)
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
    """A detector's four models, each after those that it depends on."""
    return [*(step_name(name, step) for step in STEPS), name]


def files_under(folder: Path) -> list[Path]:
    """Lists the files in a fixed order, without the bytecode that another Triton may have left."""
    return [
        Path(directory, file)
        for directory, _, files in sorted(os.walk(folder))
        for file in sorted(files)
        if not file.endswith(".pyc")
    ]


def stamp_of(paths: Iterable[Path]) -> Stamp:
    statuses = ((path, path.stat()) for path in paths)
    return tuple((path, status.st_size, status.st_ctime_ns) for path, status in statuses)


def _update(path: Path, content: bytes) -> None:
    """Writes a file only if it differs, because a polling Triton reloads whatever is touched."""
    if not _holds(path, content):
        write_atomically(path, content)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
