"""Reading a model repository: its detectors, their versions, and whether those are intact.

A detector is four models. Each has a folder for every kept version, and the ensemble's config names
the live one. A staged version has its folders too, but only the history names it.

A version of a pipeline keeps its second stages' graphs in the ensemble's folder. Versions can
differ in their stages, so only the live one's are laid out as models, which a bare Triton loads.
"""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

from boxcar.core.cache import locked
from boxcar.core.contract import BLANK, STAGED_SUFFIX, STEPS, TEXT_KEY, step_name
from boxcar.core.errors import ModelError
from boxcar.core.files import sha256_of
from boxcar.core.local_paths import local_path
from boxcar.core.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest
from boxcar.repository.configs import (
    CONFIG_FILE,
    HEADER,
    blank_config,
    detector_configs,
    read_config,
)
from boxcar.repository.history import History
from boxcar.repository.migration import migrate, migrated_graph
from boxcar.repository.plans import Plan, read_plans
from boxcar.repository.stage_models import STAGES_FOLDER
from boxcar.repository.step_code import (
    python_steps,
    step_files,
)

_SYNC_INSTEAD = (
    "Use a local folder, and sync it with `rclone sync DIR REMOTE:BUCKET/models --checksum`. "
    'See "An object store" in docs/deployment.md.'
)


class RepositoryReader:
    """Answers questions about a repository, and changes nothing in it.

    It keeps only the path, and reads the disk for each answer, as another process may change the
    repository at any time. The server needs no more than this. `store.Repository` adds the changes.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = local_path(root, "The repository", _SYNC_INSTEAD).expanduser().absolute()

    def detectors(self) -> dict[str, int]:
        """The version in use of each detector that is built."""
        folders = sorted(self.root.iterdir()) if self.root.is_dir() else []
        versions = {folder.name: self.version_in_use(folder.name) for folder in folders}
        return {name: version for name, version in versions.items() if version}

    def own_models(self) -> list[str]:
        """The names of the models that users put there, which are no part of a detector."""
        return [
            folder.name
            for folder in sorted(self.root.glob("[!.]*"))
            if folder.name != BLANK
            and any(folder.glob("[0-9]*"))
            and not any(folder.glob(f"*/{MANIFEST_FILE}"))
        ]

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
        convert = partial(migrate, self.stored_graph(name, version))
        return Manifest.read(self.root / name / str(version), convert)

    def graph(self, name: str, version: int) -> Path:
        """The graph that `manifest` describes."""
        return migrated_graph(self.stored_graph(name, version))

    def stage_graphs(self, name: str, version: int) -> dict[str, Path]:
        """The graphs of a pipeline's second stages, and that of a text encoder, by key."""
        files = (self.root / name / str(version) / STAGES_FOLDER).glob("*.onnx")
        return {file.stem: file for file in sorted(files)}

    def plans(self, name: str, version: int) -> dict[str, Plan]:
        """The checked TensorRT plans that a version holds."""
        return read_plans(self.root, self.manifest(name, version), version)

    def damaged_graph(self, name: str, version: int) -> Path | None:
        """The first of a version's graphs that is missing, or is not the one that was built."""
        manifest, folder = self.manifest(name, version), self.root / name / str(version)
        stages = {key: each.graph_sha256 for key, each in manifest.then_models.items()}
        if manifest.text_encoder_sha256:
            stages[TEXT_KEY] = manifest.text_encoder_sha256
        hashes = {self.graph(name, version): manifest.graph_sha256}
        hashes |= {folder / STAGES_FOLDER / f"{key}.onnx": each for key, each in stages.items()}
        faulty = (f for f, each in hashes.items() if not f.is_file() or sha256_of(f) != each)
        return next(faulty, None)

    def stored_graph(self, name: str, version: int) -> Path:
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
                    if not all(
                        file_holds(folder / path, text) for path, text in code[step].items()
                    ):
                        stale.append(version)
                        break
        return stale

    def holding(self, name: str, fingerprint: str, staged: bool = False) -> int | None:
        """The live version, or the staged one, if it has this fingerprint and all its files."""
        try:
            version = self.history(name).staged if staged else self.version_in_use(name)
            if version is None or self.manifest(name, version).fingerprint != fingerprint:
                return None
            manifest = self.manifest(name, version)
            copies = (self.root / model / str(version) / MANIFEST_FILE for model in models_of(name))
            configs = [] if staged else [blank_config(), *detector_configs(manifest, version)]
            whole = (
                all(read_config(self.root / config.name) == config for config in configs)
                and all(each.exists() for each in copies)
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

    def staged(self, name: str) -> int:
        """Returns a detector's staged version. Raises if it has none."""
        self.require(name)
        if (version := self.history(name).staged) is None:
            raise ModelError(f"{name} has no staged version. Make one with `boxcar build --stage`.")
        return version

    def require(self, name: str) -> int:
        """Returns a detector's live version. Raises if there is no such detector."""
        built = self.detectors()
        if name not in built:
            others = f"It has {', '.join(built)}." if built else "Check --repository."
            raise ModelError(f"{self.root} has no detector named {name}. {others}")
        return built[name]


def models_of(name: str) -> list[str]:
    """A detector's four models, each after those that it depends on."""
    return [*(step_name(name, step) for step in STEPS), name]


def file_holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
