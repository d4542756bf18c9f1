"""Changing the version of a detector on a running Triton."""

import contextlib
import time

from boxcar.client.canary import send_canary
from boxcar.core.errors import BoxcarError, OverloadedError
from boxcar.repository.store import models_of
from boxcar.server.mirror import Mirror, Release
from boxcar.server.process import TritonProcess

# A request holds its steps from the moment it enters the ensemble. This covers the way there.
_SETTLE_SECONDS = 0.3


class Switcher:
    def __init__(self, triton: TritonProcess, mirror: Mirror, timeout: float) -> None:
        self._triton = triton
        self._mirror = mirror
        self._timeout = timeout

    def switch(self, old: Release | None, new: Release) -> None:
        """Serves `new`. Where that raises, `old` is being served."""
        if old and new.can_run_beside(old):
            self._overlap(old, new)
            return
        if old:
            self.unload(old.name)
        try:
            self._load(*self._mirror.show_steps(new), self._mirror.show_ensemble(new))
            self._try_out(new.name)
        except BoxcarError:
            self.unload(new.name)
            if old:
                self._load(*self._mirror.show_steps(old), self._mirror.show_ensemble(old))
            raise

    def unload(self, name: str) -> None:
        for model in reversed(models_of(name)):
            self._drop(model)

    def _overlap(self, old: Release, new: Release) -> None:
        """Both versions' steps run, the new ones are tried unseen, and only then clients move."""
        trial = new.trial_name
        try:
            self._load(*self._mirror.show_steps(old, new), self._mirror.show_ensemble(new, trial))
            self._try_out(trial)
        except BoxcarError:
            self._drop(trial)
            self._load(*self._mirror.show_steps(old))
            raise
        self._drop(trial)
        self._load(self._mirror.show_ensemble(new))
        time.sleep(_SETTLE_SECONDS)
        self._load(*self._mirror.show_steps(new))

    def _try_out(self, model: str) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return send_canary(self._triton.address, model, self._timeout)
            except OverloadedError:  # which says nothing about the new version
                if time.monotonic() > deadline:
                    raise
                time.sleep(_SETTLE_SECONDS)

    def _drop(self, model: str) -> None:
        with contextlib.suppress(BoxcarError):
            self._triton.control("unload", model, self._timeout)
        self._mirror.hide(model)

    def _load(self, *models: str) -> None:
        for model in models:
            self._triton.control("load", model, self._timeout)
