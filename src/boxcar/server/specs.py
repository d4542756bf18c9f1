"""What a repository asks to have served."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal, NamedTuple

from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, STAGED_SUFFIX
from boxcar.core.errors import ModelError
from boxcar.repository.store import Repository, Stamp, files_under, stamp_of


class Spec(NamedTuple):
    """One model that the repository asks to have served. It changes whenever its files do."""

    kind: Literal["live", "staged", "own", "blank"]
    stored_name: str
    version: int = 1
    stamp: Stamp = ()


class Specs:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.wanted = self._seen = self.read()
        """The specs, by the name that clients call."""

    def follow(self) -> None:
        """Takes up the changes that have settled since the last call.

        Call it about once a second.
        """
        root, before, self._seen = self._repository.root, self._seen, self.read()
        steady = {name: each for name, each in self._seen.items() if each == before.get(name)}
        # Every repository has `blank`. Without it this is a lost mount, and nothing was removed.
        is_there = (root / BLANK).exists() or any(each.stamp for each in steady.values())
        missing = self.wanted.keys() - self._seen.keys() - before.keys()
        gone = {name for name in missing if is_there and not (root / name).exists()}
        self.wanted = {
            name: each for name, each in self.wanted.items() if name not in gone
        } | steady

    def read(self) -> dict[str, Spec]:
        """Reads the specs, without any model whose files are being copied or edited just now."""
        repository = self._repository
        specs = {name: Spec("blank", name) for name in (BLANK, BLANK_ENSEMBLE)}
        with suppress(OSError):
            for name in repository.own_models():
                with suppress(OSError):
                    specs[name] = Spec(
                        "own", name, 1, stamp_of(files_under(repository.root / name))
                    )
            for name in sorted(folder.name for folder in repository.root.iterdir()):
                with suppress(ModelError, OSError):
                    if live := repository.version_in_use(name):
                        specs[name] = Spec("live", name, live, repository.stamp(name, live))
                    if live and (staged := repository.history(name).staged):
                        stamp = repository.stamp(name, staged)
                        specs[name + STAGED_SUFFIX] = Spec("staged", name, staged, stamp)
        return specs
