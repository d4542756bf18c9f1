"""The supervisor's state for each model that it serves, and preparing a model to be loaded."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from boxcar.client.status import Notice, State
from boxcar.core.cache import locked
from boxcar.core.errors import ModelError
from boxcar.repository.configs import behind_ingress, read_config
from boxcar.repository.reader import RepositoryReader
from boxcar.server.copies import Backup, Copies, Copy, Release
from boxcar.server.loading import Loaded
from boxcar.server.plan import Change
from boxcar.server.specs import Spec
from boxcar.server.watchdog import Fault, Health, Instance

log = logging.getLogger(__name__)

_TUNABLE_FIELDS = ("instance_group", "dynamic_batching", "max_batch_size")


@dataclass(eq=False)
class Prepared:
    """A spec that has been copied, and is ready to load."""

    spec: Spec
    copy: Copy
    backup: Backup
    content: object
    """A value that is equal for specs that would be served alike. None if that is not known."""
    pin: ExitStack = field(default_factory=ExitStack)
    """Keeps the version from being pruned."""

    def discard(self) -> None:
        self.pin.close()
        self.backup.delete()


@dataclass(eq=False)
class Slot:
    """The state of one name that clients can call. It outlasts Triton's restarts.

    A spec is first `tried`, then `prepared` once it has been copied, and `served` once Triton has
    loaded it and it has answered. Only the supervisor's loop changes a slot.
    """

    served: Prepared | None = None
    prepared: Prepared | None = None
    tried: Spec | None = None
    notice: Notice | None = None
    """What the status route says of it."""
    is_preparing: bool = False
    is_checking: bool = False
    change: Change | None = None
    spared: set[Instance] = field(default_factory=set)
    """The processes from before the change, which an abort does not kill."""
    is_held: bool = False
    """Whether clients must wait for the change."""
    interruptions: int = 0
    """How many faults have cut short the switch to the prepared spec."""
    health: Health | None = None
    loaded: Loaded = field(default_factory=Loaded)
    load_seconds: float = 0
    fault: Fault | None = None
    failed_repairs: int = 0
    deaths: int = 0

    def serve(self, served: Prepared, loaded: Loaded, load_seconds: float) -> None:
        """Records that a copy has loaded and answered, and is now the one served."""
        self.served, self.loaded, self.load_seconds = served, loaded, load_seconds
        self.fault, self.failed_repairs = None, 0
        if isinstance(served.copy, Release):
            self.health = Health(served.copy, loaded.image_seconds, time.monotonic())

    @property
    def holds_clients(self) -> bool:
        return self.served is None or self.fault is not None or self.is_held

    def drop_prepared(self) -> None:
        if self.prepared:
            self.prepared.discard()
        self.prepared, self.interruptions = None, 0

    def is_whole(self) -> bool:
        """Whether its copies still have all their files. A user's own model may delete its own."""
        held = (each for each in (self.served, self.prepared) if each and each.spec.kind != "own")
        return all(each.backup.is_whole() for each in held)

    def restore(self) -> None:
        for each in filter(None, (self.served, self.prepared)):
            each.backup.restore()

    def announce(self, spec: Spec, state: State, reason: str | None = None) -> None:
        """Sets what the status route says of this name."""
        known = (each.copy for each in (self.prepared, self.served) if each and each.spec == spec)
        copy = next(known, None)
        fingerprint = copy.manifest.fingerprint if isinstance(copy, Release) else None
        self.notice = Notice(spec.version, fingerprint, state, reason)


def prepare(
    repository: RepositoryReader,
    copies: Copies,
    build_engines: Callable[[Release], Release],
    spec: Spec,
    old: Prepared | None,
) -> Prepared | None:
    """Copies a spec, and builds its engine. Returns None if `old` has the same content."""
    if spec.kind == "blank":
        return _backed_up(spec, copies.blank(spec.stored_name), None)
    with ExitStack() as pin:
        with locked(repository.root, shared=True):
            if spec.kind == "own":
                return _backed_up(spec, copies.own(repository, spec.stored_name), None)
            staged = spec.kind == "staged"
            release = copies.detector(repository, spec.stored_name, spec.version, staged)
            pin.enter_context(repository.pinned(spec.stored_name, spec.version))
        content = (release.version, release.manifest)
        with ExitStack() as unless_kept:
            unless_kept.callback(shutil.rmtree, release.folder, ignore_errors=True)
            if old and old.content == content:
                return None
            if not staged:
                _warn_of_stale_files(repository, release)
            if old and isinstance(old.copy, Release):
                release = release.renumbered_beside(old.copy)
            prepared = _backed_up(spec, build_engines(release), content)
            unless_kept.pop_all()
        prepared.pin = pin.pop_all()
    return prepared


def _backed_up(spec: Spec, copy: Copy, content: object) -> Prepared:
    return Prepared(spec, copy, Backup(copy.folder), content)


def _warn_of_stale_files(repository: RepositoryReader, release: Release) -> None:
    """Logs if the repository's step code or configs differ from those that this server runs."""
    if release.version in repository.outdated(release.name):
        log.info(
            "The step code stored with %s is from another boxcar, so this one's is run instead. "
            "For a bare Triton, run `boxcar upgrade --repository %s`.",
            release.name,
            repository.root,
        )
    with suppress(ModelError):
        stored = [read_config(repository.root / model) for model in release.models]
        pairs = zip(behind_ingress(stored), behind_ingress(release.configs), strict=False)
        if any(getattr(a, key) != getattr(b, key) for a, b in pairs for key in _TUNABLE_FIELDS):
            log.warning(
                "Changes made by hand to the config.pbtxt files of %s are not served. Make them "
                "with `boxcar configure`.",
                release.name,
            )
