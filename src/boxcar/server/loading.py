"""The slow actions on one run of Triton. Each blocks, so the supervisor runs it in a thread."""

import contextlib
import logging
import time
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from boxcar.client import control
from boxcar.client.canary import send_canary
from boxcar.core.contract import BLANK
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.repository.configs import can_share_configs
from boxcar.server.copies import Copy, Release
from boxcar.server.mirror import Mirror
from boxcar.server.process import TritonProcess

log = logging.getLogger(__name__)

# Time for requests to reach Triton, and for the ingress to learn that it must hold the rest.
_SETTLE_SECONDS = 0.5


class Loaded(NamedTuple):
    """What warming a model has shown: the time for one image, or which outputs hold numbers."""

    image_seconds: float = 0
    numeric_outputs: frozenset[str] = frozenset()


def can_overlap(old: Copy | None, new: Copy) -> bool:
    """Whether the old one goes on answering while the new one loads."""
    if isinstance(old, Release) and isinstance(new, Release):
        return can_share_configs(new.configs, old.configs)
    return type(old) is type(new)


class Loader:
    """Loads, switches and unloads models in one run of Triton.

    Each method writes the `Mirror`, calls Triton's model-control routes, and warms what it loaded.
    `Changes` calls them from background threads.
    """

    def __init__(self, triton: TritonProcess, mirror: Mirror, timeout: float) -> None:
        self._triton, self._mirror, self._timeout = triton, mirror, timeout

    def start(self, served: Iterable[Copy], timeout: float) -> dict[str, Loaded]:
        """Waits for Triton, and warms each model."""
        self._triton.wait_until_ready(timeout)
        tensor = {"name": "INPUT", "datatype": "BYTES", "shape": [1], "data": [""]}
        control.call(self._triton.address, f"/v2/models/{BLANK}/infer", {"inputs": [tensor]})
        return {each.name: self._warm(each, each.name, timeout) for each in served}

    def switch(self, old: Copy | None, new: Copy) -> Loaded:
        """Moves clients from `old` to `new`.

        If it raises, `old` is still served, or is being repaired.
        """
        if isinstance(old, Release) and isinstance(new, Release) and can_overlap(old, new):
            return self._overlap(old, new)
        if old and not can_overlap(old, new):
            time.sleep(_SETTLE_SECONDS)
            self.unload(old)
        try:
            self._load(*self._mirror.write(new))
            return self._warm(new, new.name, self._timeout)
        except (BoxcarError, OSError):
            if not can_overlap(old, new):
                self.unload(new)
            if old:
                self._return_to(old)
            raise

    def reload(self, served: Copy, models: Iterable[str]) -> Loaded:
        """Replaces these models' instances. The old ones answer until the new ones are ready."""
        for model in models:
            self._mirror.mark_changed(model)
            self._load(model)
        return self._warm(served, served.name, self._timeout)

    def unload(self, served: Copy) -> None:
        for model in dict.fromkeys([served.name, *served.models]):
            self._drop(model)

    def _overlap(self, old: Release, new: Release) -> Loaded:
        """Loads the new steps beside the old, tries them, and only then moves clients."""
        trial = f"_trial.{new.name}"
        try:
            self._load(*self._mirror.write_steps(old, new), self._mirror.write_ensemble(new, trial))
            loaded = self._warm(new, trial, self._timeout)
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
        return loaded

    def _return_to(self, old: Copy) -> None:
        """Loads the old version again. If that fails too, the watchdog finds it."""
        with contextlib.suppress(BoxcarError, OSError):
            self._load(*self._mirror.write(old))

    def _warm(self, served: Copy, name: str, timeout: float) -> Loaded:
        """Sends a detector enough images to reach each instance, or two if it is slow.

        For any other model, it only reads the outputs' types.
        """
        if not isinstance(served, Release):
            outputs = control.call(self._triton.address, f"/v2/models/{quote(name)}")["outputs"]
            numeric = (each["name"] for each in outputs if each["datatype"] != "BYTES")
            return Loaded(numeric_outputs=frozenset(numeric))
        batching, started = served.manifest.batching, time.monotonic()
        for turn in range(max(2, batching.preprocess_instances, batching.instances)):
            sent = time.monotonic()
            try:
                send_canary(self._triton.address, name, timeout)
            except BoxcarError as error:
                raise ServerError(f"{served.name} loaded, but fails to detect: {error}") from error
            if turn and time.monotonic() - started > 1:
                break
        return Loaded(time.monotonic() - sent)

    def _drop(self, model: str) -> None:
        with contextlib.suppress(BoxcarError):
            self._triton.control("unload", model, self._timeout)
        self._mirror.remove(model)

    def _load(self, *models: str) -> None:
        for model in models:
            self._triton.control("load", model, self._timeout)
