"""What a repository asks to have served."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, STAGED_SUFFIX
from boxcar.core.errors import ModelError
from boxcar.core.manifest import MANIFEST_FILE
from boxcar.repository.reader import RepositoryReader

Stamp = tuple[tuple[Path, int, int], ...]
"""The path, size and change time of each of a model's files."""


class Spec(NamedTuple):
    """One model that the repository asks to have served. It changes whenever its files do."""

    kind: Literal["live", "staged", "own", "blank"]
    stored_name: str
    version: int = 1
    stamp: Stamp = ()


class Specs:
    """Polls a repository for the models to serve.

    A change counts only once two reads in a row agree, so that a model is not loaded while its
    files are being copied.
    """

    def __init__(self, repository: RepositoryReader) -> None:
        self._repository = repository
        self.wanted = self._seen = self.read()
        """The specs, by the name that clients call."""

    def follow(self) -> None:
        """Reads the repository again, and updates `wanted`. Call it about once a second."""
        root, before, self._seen = self._repository.root, self._seen, self.read()
        steady = {name: each for name, each in self._seen.items() if each == before.get(name)}
        # Every repository has `blank`. Without it this is a lost mount, and nothing was removed.
        is_there = (root / BLANK).exists() or any(each.stamp for each in steady.values())
        missing = self.wanted.keys() - self._seen.keys() - before.keys()
        gone = {name for name in missing if is_there and not (root / name).exists()}
        kept = {name: each for name, each in self.wanted.items() if name not in gone}
        self.wanted = kept | steady

    def read(self) -> dict[str, Spec]:
        """Reads the specs, without any model whose files are being copied or edited just now."""
        repository = self._repository
        specs = {name: Spec("blank", name) for name in (BLANK, BLANK_ENSEMBLE)}
        with suppress(OSError):
            for name in repository.own_models():
                with suppress(OSError):
                    files = _files_under(repository.root / name)
                    specs[name] = Spec("own", name, 1, _stamp_of(files))
            for name in sorted(folder.name for folder in repository.root.iterdir()):
                with suppress(ModelError, OSError):
                    if live := repository.version_in_use(name):
                        specs[name] = Spec("live", name, live, self._version_stamp(name, live))
                    if live and (staged := repository.history(name).staged):
                        stamp = self._version_stamp(name, staged)
                        specs[name + STAGED_SUFFIX] = Spec("staged", name, staged, stamp)
        return specs

    def _version_stamp(self, name: str, version: int) -> Stamp:
        """It changes whenever a version's graph or manifest does, or its build is repeated."""
        repository = self._repository
        manifest = repository.root / name / str(version) / MANIFEST_FILE
        stages = repository.stage_graphs(name, version).values()
        return _stamp_of([repository.stored_graph(name, version), manifest, *stages])


def _files_under(folder: Path) -> list[Path]:
    """Lists the files in a fixed order, without the bytecode that another Triton may have left."""
    return [
        Path(directory, file)
        for directory, _, files in sorted(os.walk(folder))
        for file in sorted(files)
        if not file.endswith(".pyc")
    ]


def _stamp_of(paths: Iterable[Path]) -> Stamp:
    statuses = ((path, path.stat()) for path in paths)
    return tuple((path, status.st_size, status.st_ctime_ns) for path, status in statuses)
