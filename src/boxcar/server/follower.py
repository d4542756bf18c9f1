"""Which version of each detector is served, and following the repository as that changes."""

from __future__ import annotations

import logging
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import NamedTuple, Protocol

from boxcar.core.cache import locked
from boxcar.core.class_names import lost_names
from boxcar.core.contract import STAGED_SUFFIX
from boxcar.core.errors import BoxcarError, ModelError, ServerError
from boxcar.core.notices import Notice, State
from boxcar.repository.store import Repository, Stamp
from boxcar.server.mirror import Mirror, Release

log = logging.getLogger(__name__)

_MOST_CRASHES = 3  # by then it is likely the version itself that kills Triton


class TritonDiedError(ServerError):
    """While a version loaded, which may yet be a sound one."""


class Host(Protocol):
    def prepare(self, release: Release) -> Release:
        """Gives the release as it will be served, or raises. On a GPU that can take minutes."""

    def changing(self, name: str) -> AbstractContextManager[None]:
        """Waits for a running Triton, and holds off restarts and this detector's repairs."""

    def switch(self, old: Release | None, new: Release) -> None:
        """Moves clients from one release to another, or raises."""

    def unload(self, name: str) -> None: ...

    def publish(self, notices: Mapping[str, Notice]) -> None: ...


class _Offer(NamedTuple):
    stored_name: str
    version: int
    is_staged: bool
    stamp: Stamp


class Follower:
    def __init__(self, repository: Repository, mirror: Mirror, host: Host) -> None:
        self._repository, self._mirror, self._host = repository, mirror, host
        self.releases: dict[str, Release] = {}
        """By the name that clients call. It is replaced, not changed, as other threads read it."""
        self.notices: dict[str, Notice] = {}
        self._pins: dict[str, ExitStack] = {}
        self._last_seen: dict[str, _Offer] = {}
        self._handled: dict[str, _Offer] = {}
        self._crashes: Counter[str] = Counter()

    def start(self) -> None:
        """With the live versions. A staged one must not hold up a start, or fail it."""
        root = self._repository.root
        if not root.is_dir():
            raise ModelError(f"There is no directory {root}. Run `boxcar build`, or pass a MODEL.")
        with locked(root, shared=True):
            detectors = self._repository.detectors()
            if not detectors:
                raise ModelError(f"{root} holds no built detector. Run `boxcar build` first.")
            self._handled = {n: each for n, each in self._offers().items() if not each.is_staged}
            for name, version in detectors.items():
                self._record(self._mirror.copy_release(self._repository, name, version))
        self.releases = {name: self._host.prepare(each) for name, each in self.releases.items()}
        for name, release in self.releases.items():
            self.notices[name] = Notice(release.version, release.manifest.fingerprint, "serving")

    def follow(self) -> None:
        """Call about once a second. It acts on files that stood still since the call before."""
        offers, before = self._offers(), self._last_seen
        self._last_seen = offers
        # An empty repository is more likely a lost mount than a wish to serve nothing.
        if offers and offers == before:
            for name in self.notices.keys() - offers.keys():
                if not (self._repository.root / name).exists():
                    self._remove(name)
        for name, offer in offers.items():
            if offer == before.get(name) and offer != self._handled.get(name):
                self._handled[name] = offer
                self._adopt(name, offer)

    def drop_staged(self) -> None:
        """For a restart of Triton, after which they are loaded again."""
        for release in self.releases.values():
            if release.is_staged:
                self._forget(release.name)
                self._handled.pop(release.name, None)

    def give_up(self, release: Release, reason: str) -> None:
        """On a staged version, which is not worth a restart."""
        with suppress(BoxcarError), self._host.changing(release.name):
            if self.releases.get(release.name) is release:
                self._host.unload(release.name)
                self._forget(release.name)
                log.error("%s is no longer served: %s", release.name, reason)
                fingerprint = release.manifest.fingerprint
                self._announce(release.name, Notice(release.version, fingerprint, "failed", reason))

    def close(self) -> None:
        for pin in list(self._pins.values()):
            pin.close()

    def _offers(self) -> dict[str, _Offer]:
        """Leaves out a detector whose files are being copied or edited just now."""
        repository, offers = self._repository, dict[str, _Offer]()
        with suppress(OSError):
            for name in sorted(folder.name for folder in repository.root.iterdir()):
                with suppress(ModelError, OSError):
                    if live := repository.version_in_use(name):
                        offers[name] = _Offer(name, live, False, repository.stamp(name, live))
                    if live and (staged := repository.history(name).staged):
                        stamp = repository.stamp(name, staged)
                        offers[name + STAGED_SUFFIX] = _Offer(name, staged, True, stamp)
        return offers

    def _adopt(self, name: str, offer: _Offer) -> None:
        new, version, fingerprint = None, offer.version, None

        def announce(state: State, reason: str | None = None) -> None:
            self._announce(name, Notice(version, fingerprint, state, reason))

        try:
            with locked(self._repository.root, shared=True):
                if self._offers().get(name) != offer:
                    return
                fingerprint = self._repository.manifest(offer.stored_name, version).fingerprint
                new = self._mirror.copy_release(self._repository, *offer[:3])
            if (old := self.releases.get(name)) and new.digest == old.digest:
                shutil.rmtree(new.folder)
                announce("serving")
                return
            announce("loading")
            new = self._host.prepare(new.numbered_apart_from(old))
            with self._host.changing(name):
                old = self.releases.get(name)
                self._host.switch(old, new)
                self._record(new)
        except (BoxcarError, OSError) as error:
            old = self.releases.get(name)
            kept = f" Version {old.version} goes on serving." if old else ""
            log.error("Cannot serve version %d of %s: %s%s", version, name, error, kept)
            if new:
                shutil.rmtree(new.folder, ignore_errors=True)
            if not (isinstance(error, TritonDiedError) and self._try_again(name)):
                announce("failed", f"{error}{kept}")
            return
        announce("serving")
        log.info("Serving version %d of %s.", version, name)
        if old:
            shutil.rmtree(old.folder, ignore_errors=True)
            if lost := lost_names(old.manifest.labels, new.manifest.labels):
                log.warning("It lacks these class names, so filters on them now fail: %s.", lost)

    def _try_again(self, name: str) -> bool:
        self._crashes[name] += 1
        if self._crashes[name] < _MOST_CRASHES:
            self._handled.pop(name, None)
            return True
        del self._crashes[name]
        log.error(
            "Triton failed %d times while it loaded the new version of %s. To try it once "
            "more, run its `boxcar build` again.",
            _MOST_CRASHES,
            name,
        )
        return False

    def _remove(self, name: str) -> None:
        with self._host.changing(name):
            if release := self.releases.get(name):
                self._host.unload(name)
                self._forget(name)
                why = "is not staged any more" if release.is_staged else "was removed"
                log.info("%s %s, and is no longer served.", name, why)
        self._handled.pop(name, None)
        self._announce(name, None)

    def _announce(self, name: str, notice: Notice | None) -> None:
        others = {other: each for other, each in self.notices.items() if other != name}
        self.notices = others | ({name: notice} if notice else {})
        self._host.publish(self.notices)

    def _record(self, release: Release) -> None:
        name = release.name
        self.releases = self.releases | {name: release}
        self._crashes.pop(name, None)
        pin = self._pins.setdefault(name, ExitStack())
        pin.close()
        with suppress(OSError):
            pin.enter_context(self._repository.pinned(release.stored_name, release.version))

    def _forget(self, name: str) -> None:
        shutil.rmtree(self.releases[name].folder, ignore_errors=True)
        self.releases = {other: each for other, each in self.releases.items() if other != name}
        self._pins.pop(name).close()
