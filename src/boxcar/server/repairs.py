"""Replacing a step that died or hung, while every other detector goes on."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from boxcar.core.connections import Connection, connections_to
from boxcar.core.errors import BoxcarError
from boxcar.core.vitals import outage_file
from boxcar.server.claims import Claims
from boxcar.server.instances import Instance, Instances
from boxcar.server.mirror import Release
from boxcar.server.process import TritonProcess
from boxcar.server.sockets import close_connections
from boxcar.server.switch import Switcher
from boxcar.server.watchdog import Fault

log = logging.getLogger(__name__)

# Triton never frees a model whose requests died with it. A restart does.
_MOST_LEAKS = 10
_LOOK_SECONDS, _OTHERS_END_SECONDS = 0.2, 60


class Repairs:
    """Of one run of Triton."""

    def __init__(
        self, triton: TritonProcess, instances: Instances, switcher: Switcher, claims: Claims
    ) -> None:
        self._triton, self._instances, self._switcher = triton, instances, switcher
        self._claims = claims
        self._leaks = 0
        self.under_way: list[str] = []
        self.failures: list[tuple[Release | None, str]] = []

    def start(
        self,
        fault: Fault,
        release: Release | None,
        in_use: Callable[[], bool],
        done: Callable[[], None],
    ) -> bool:
        """`release` is the faulty detector, if it is one. False where it takes a restart."""
        if not fault.models or self._leaks >= _MOST_LEAKS:
            return False
        log.warning("Reloading %s: %s.", ", ".join(fault.models), fault.reason)
        name = release.name if release else fault.models[0]
        old = [
            each
            for each in self._instances.look()
            if each.model in fault.models
            and (not release or each.version == str(release.step_version))
        ]
        self._instances.retire(old)
        self.under_way.append(name)

        def work() -> None:
            struck = time.monotonic()
            try:
                self._replace(name, fault, release, in_use)
                done()
            except (BoxcarError, OSError) as error:
                self.failures.append((release, f"{fault.reason}, and reloading failed: {error}"))
            finally:
                self.under_way.remove(name)
            self._clear_away(old, struck)

        threading.Thread(target=work, name="repair", daemon=True).start()
        return True

    def _replace(
        self, name: str, fault: Fault, release: Release | None, in_use: Callable[[], bool]
    ) -> None:
        outage = outage_file(self._triton.vitals, name, release.step_version if release else "")
        outage.touch()
        for instance in fault.broken:
            instance.kill()
        with self._claims.one(name):
            try:
                if not (in_use() and self._triton.is_running()):
                    return  # a new version, or a new Triton, has taken its place meanwhile
                for model in fault.models:
                    self._switcher.reload(model)
            finally:
                outage.unlink(missing_ok=True)
            if release:
                self._switcher.try_out(name)
        log.info("%s is serving again.", name)

    def _clear_away(self, old: Sequence[Instance], struck: float) -> None:
        """Triton never answers the requests that a dead instance had taken over."""
        dead = [each for each in old if each.is_dead]
        if not (lost := sum(self._instances.vitals(each).deferred for each in dead)):
            return
        self._leaks += 1
        # Nothing ties a request to its connection, so first all other requests that old must end.
        deadline = time.monotonic() + _OTHERS_END_SECONDS
        while len(waiting := self._waiting_since(struck)) > lost and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
        closed = 0
        with suppress(BoxcarError, OSError):
            closed = close_connections(self._triton.pid, waiting)
        if closed < lost:
            log.warning("Requests that died with it are left to time out: %d.", lost - closed)
        for instance in old:
            if not any(self._instances.vitals(instance)):
                instance.kill()

    def _waiting_since(self, moment: float) -> list[Connection]:
        connections, seconds = (
            connections_to([self._triton.address.port]),
            time.monotonic() - moment,
        )
        return [
            each
            for each in connections
            if each.awaits_reply and each.seconds_since_received >= seconds and not each.peer_closed
        ]
