"""Changing the version of a detector on a running Triton."""

import contextlib
import logging
import time

from boxcar.client.canary import send_canary
from boxcar.core.errors import BoxcarError, OverloadedError
from boxcar.repository.store import models_of
from boxcar.server.mirror import Mirror, Release
from boxcar.server.process import TritonProcess

log = logging.getLogger(__name__)

# A request holds its steps from the moment it enters the ensemble. This covers the way there.
_SETTLE_SECONDS = 0.3


class Switcher:
    def __init__(self, triton: TritonProcess, mirror: Mirror, timeout: float) -> None:
        self._triton = triton
        self._mirror = mirror
        self._timeout = timeout

    def switch(self, old: Release | None, new: Release) -> float:
        """Serves `new`, and returns the seconds that it takes for an image.

        Where that raises, `old` is being served, or will be when Triton has been restarted.
        """
        if old and new.can_run_beside(old):
            return self._overlap(old, new)
        if old:
            self.unload(old.name)
        try:
            self._load(*self._mirror.write_steps(new), self._mirror.write_ensemble(new))
            return self.try_out(new.name)
        except (BoxcarError, OSError):
            self.unload(new.name)
            if old:
                self._return_to(old)
            raise

    def reload(self, model: str) -> None:
        """Replaces a model's instances. The old ones answer until the new ones are ready."""
        self._mirror.mark_changed(model)
        self._load(model)

    def unload(self, name: str) -> None:
        for model in reversed(models_of(name)):
            self._drop(model)

    def _overlap(self, old: Release, new: Release) -> float:
        """Both versions' steps run, the new ones are tried unseen, and only then clients move."""
        trial = new.trial_name
        try:
            self._load(*self._mirror.write_steps(old, new), self._mirror.write_ensemble(new, trial))
            seconds = self.try_out(trial)
            self._drop(trial)
            self._load(self._mirror.write_ensemble(new))
        except (BoxcarError, OSError):
            self._drop(trial)
            self._return_to(old)
            raise
        time.sleep(_SETTLE_SECONDS)
        try:
            self._load(*self._mirror.write_steps(new))
        except (BoxcarError, OSError) as error:  # clients have moved, so the switch stands
            log.warning("Version %d of %s stays in memory: %s", old.version, old.name, error)
        return seconds

    def _return_to(self, old: Release) -> None:
        """As far as Triton allows. What that leaves broken, the watchdog finds."""
        with contextlib.suppress(BoxcarError):
            self._load(*self._mirror.write_steps(old), self._mirror.write_ensemble(old))

    def try_out(self, model: str) -> float:
        """Returns the seconds that an image takes, once a first one has warmed the steps."""
        self._timed_canary(model)
        return self._timed_canary(model)

    def _timed_canary(self, model: str) -> float:
        deadline = time.monotonic() + self._timeout
        while True:
            sent = time.monotonic()
            try:
                send_canary(self._triton.address, model, self._timeout)
                return time.monotonic() - sent
            except OverloadedError:  # which says nothing about the new version
                if time.monotonic() > deadline:
                    raise
                time.sleep(_SETTLE_SECONDS)

    def _drop(self, model: str) -> None:
        with contextlib.suppress(BoxcarError):
            self._triton.control("unload", model, self._timeout)
        self._mirror.remove(model)

    def _load(self, *models: str) -> None:
        for model in models:
            self._triton.control("load", model, self._timeout)
