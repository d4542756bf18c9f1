"""Which version of each detector is served, and following the repository as that changes."""

from __future__ import annotations

import logging
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress

from boxcar.core.cache import locked
from boxcar.core.class_names import lost_names
from boxcar.core.errors import BoxcarError, ModelError
from boxcar.repository.store import Repository, Stamp
from boxcar.server.mirror import Mirror, Release

log = logging.getLogger(__name__)

_MOST_CRASHES = 3  # by then it is likely the version itself that kills Triton

Prepare = Callable[[Release], Release]
"""Gives the release as it will be served, or raises. On a GPU that can take minutes."""
Switch = Callable[[Release | None, Release], None]
"""Moves clients from one release to another, or raises."""


class Follower:
    def __init__(self, repository: Repository, mirror: Mirror) -> None:
        self._repository = repository
        self._mirror = mirror
        self.releases: dict[str, Release] = {}
        self._pins: dict[str, ExitStack] = {}
        self._last_seen: dict[str, Stamp] = {}
        self._handled: dict[str, Stamp] = {}
        self._failed_last: list[str] = []
        self._crashes: Counter[str] = Counter()

    def start(self, prepare: Prepare) -> None:
        root = self._repository.root
        if not root.is_dir():
            raise ModelError(f"There is no directory {root}. Run `boxcar build`, or pass a MODEL.")
        with locked(root, shared=True):
            detectors = self._repository.detectors()
            if not detectors:
                raise ModelError(f"{root} holds no built detector. Run `boxcar build` first.")
            for name, version in detectors.items():
                with suppress(OSError):  # the copy says what is missing
                    self._handled[name] = self._repository.stamp(name)
                self._record(self._mirror.copy_release(self._repository, name, version))
        self.releases = {name: prepare(release) for name, release in self.releases.items()}

    def follow(self, prepare: Prepare, switch: Switch, unload: Callable[[str], None]) -> None:
        """Call about once a second. It acts on files that stood still since the call before."""
        self._failed_last = []
        stamps, before = self._stamps(), self._last_seen
        self._last_seen = stamps
        for name, stamp in stamps.items():
            if stamp == before.get(name) and stamp != self._handled.get(name):
                self._handled[name] = stamp
                self._adopt(name, prepare, switch)
        # An empty repository is more likely a lost mount than a wish to serve nothing.
        if stamps and stamps == before:
            for name in self.releases.keys() - stamps.keys():
                if not (self._repository.root / name).exists():
                    unload(name)
                    self._forget(name)
                    log.info("%s was removed, and is no longer served.", name)

    def triton_was_restarted(self) -> None:
        """A version that failed just before may have been sound, so it gets another try."""
        for name in self._failed_last:
            self._crashes[name] += 1
            if self._crashes[name] < _MOST_CRASHES:
                del self._handled[name]
            else:
                del self._crashes[name]
                log.error(
                    "Triton failed %d times while it loaded the new version of %s. To try it once "
                    "more, run its `boxcar build` again.",
                    _MOST_CRASHES,
                    name,
                )
        self._failed_last = []

    def close(self) -> None:
        for pin in self._pins.values():
            pin.close()

    def _stamps(self) -> dict[str, Stamp]:
        """Leaves out a detector whose files are being copied or edited just now."""
        stamps = {}
        with suppress(OSError):
            for folder in sorted(self._repository.root.iterdir()):
                with suppress(ModelError, OSError):
                    if self._repository.version_in_use(folder.name):
                        stamps[folder.name] = self._repository.stamp(folder.name)
        return stamps

    def _adopt(self, name: str, prepare: Prepare, switch: Switch) -> None:
        old, new, version = self.releases.get(name), None, None
        try:
            with locked(self._repository.root, shared=True):
                if (version := self._repository.version_in_use(name)) is None:
                    return
                new = self._mirror.copy_release(self._repository, name, version)
            if old and new.digest == old.digest:
                shutil.rmtree(new.folder)
                return
            new = prepare(new.numbered_apart_from(old))
            switch(old, new)
        except (BoxcarError, OSError) as error:
            which = f"version {version}" if version else "the new version"
            kept = f" Version {old.version} goes on serving." if old else ""
            log.error("Cannot serve %s of %s: %s%s", which, name, error, kept)
            self._failed_last.append(name)
            if new:
                shutil.rmtree(new.folder, ignore_errors=True)
            return
        self._record(new)
        log.info("Serving version %d of %s.", version, name)
        if old:
            shutil.rmtree(old.folder, ignore_errors=True)
            if lost := lost_names(old.manifest.labels, new.manifest.labels):
                log.warning("It lacks these class names, so filters on them now fail: %s.", lost)

    def _record(self, release: Release) -> None:
        name = release.name
        self.releases = self.releases | {name: release}  # other threads read the old dict
        self._crashes.pop(name, None)
        pin = self._pins.setdefault(name, ExitStack())
        pin.close()
        with suppress(OSError):
            pin.enter_context(self._repository.pinned(name, release.version))

    def _forget(self, name: str) -> None:
        shutil.rmtree(self.releases[name].folder, ignore_errors=True)
        self.releases = {other: each for other, each in self.releases.items() if other != name}
        self._pins.pop(name).close()
        self._handled.pop(name, None)
