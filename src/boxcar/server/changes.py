"""Carrying out the actions on one model, and recording what came of them."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import partial

from boxcar.core.class_names import lost_names
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.server.background import Background
from boxcar.server.copies import Release
from boxcar.server.loading import Loaded, can_overlap
from boxcar.server.plan import Action, Change, Kind
from boxcar.server.run import Run
from boxcar.server.slots import Prepared, Slot
from boxcar.server.specs import Spec
from boxcar.server.watchdog import Canary, Fault, run_canary

log = logging.getLogger(__name__)

MIN_LOAD_SECONDS = 15
_ABORT_SECONDS = 10
_EXIT_SECONDS = 0.5  # for a Triton that dropped a call to be seen as dead
_MAX_INTERRUPTIONS = 3  # by then it is likely the new version itself that causes the faults

Outcome = Loaded | Exception | None


def load_deadline(load_seconds: float) -> float:
    """How many seconds a model may take to load, if it has loaded before in `load_seconds`."""
    return max(MIN_LOAD_SECONDS, 5 * load_seconds)


class Changes:
    """Carries out the actions that `plan.decide` chooses for a model.

    The supervisor's loop calls `carry_out`. The slow part of an action runs in a background thread.
    Its `done` callback then runs in the loop again, and records the outcome in the model's `Slot`.
    So only the loop ever changes a slot.
    """

    def __init__(
        self,
        slots: dict[str, Slot],
        background: Background,
        prepare: Callable[[Spec, Prepared | None], Prepared | None],
        load_timeout: float,
    ) -> None:
        self._slots, self._background = slots, background
        self._preparing, self._load_timeout = prepare, load_timeout

    def carry_out(self, action: Action, spec: Spec | None, run: Run) -> None:
        name, slot = action.name, self._slots.setdefault(action.name, Slot())
        match action.kind:
            case "prepare":
                assert spec is not None
                self._prepare(name, slot, spec)
            case "switch":
                self._switch(name, slot, run)
            case "unload":
                self._unload(name, slot, run, action.reason)
            case "repair":
                self._repair(name, slot, run)
            case "reload":
                self._reload(slot, run)
            case "check":
                self._check(name, slot, run)
            case "abort":
                self._abort(slot, run)
            case "forget":
                self._slots.pop(name).drop_prepared()

    def forget_run(self, drop_own: bool) -> None:
        """Resets the slots after Triton has ended.

        Staged models are left out of the next start, and loaded after it. With `drop_own`, so are
        users' own models, which may be what made a start fail.
        """
        loaded_later = ("staged", "own") if drop_own else ("staged",)
        for name, slot in self._slots.items():
            if slot.change and slot.change.kind == "switch":
                self._interrupt(name, slot, "Triton failed while it was loading.")
            slot.change, slot.fault, slot.health, slot.is_held = None, None, None, False
            if slot.served and slot.served.spec.kind in loaded_later:
                if slot.prepared:
                    slot.served.discard()
                slot.served, slot.prepared = None, slot.prepared or slot.served

    def _prepare(self, name: str, slot: Slot, spec: Spec) -> None:
        slot.tried, slot.is_preparing = spec, True
        slot.drop_prepared()
        slot.announce(spec, "loading")

        def done(outcome: Prepared | Exception | None) -> None:
            slot.is_preparing = False
            if isinstance(outcome, Exception):
                self._fail(name, slot, spec, str(outcome))
            elif outcome:
                slot.prepared = outcome
            elif slot.served:  # the files changed, but not what they hold
                slot.served.spec = spec
                slot.announce(spec, "serving")
            else:
                slot.tried = None

        self._background.run(partial(self._preparing, spec, slot.served), done)

    def _switch(self, name: str, slot: Slot, run: Run) -> None:
        old, new, started = slot.served, slot.prepared, time.monotonic()
        assert new is not None
        before = old.copy if old else None
        slot.is_held = not can_overlap(before, new.copy)

        def done(outcome: Outcome) -> None:
            if isinstance(outcome, Exception):
                if slot.fault:
                    self._interrupt(name, slot, str(outcome))
                else:
                    self._fail(name, slot, new.spec, str(outcome))
                return
            slot.prepared, slot.interruptions = None, 0
            slot.serve(new, outcome or Loaded(), time.monotonic() - started)
            slot.announce(new.spec, "serving")
            log.info("Serving %s.", _title(name, new.spec))
            if isinstance(before, Release) and isinstance(new.copy, Release):
                _warn_of_lost_names(before, new.copy)
            self._try_own_models_again()
            if old:
                old.discard()

        switching = partial(run.loader.switch, before, new.copy)
        self._change(slot, run, "switch", self._load_timeout, switching, done)

    def _unload(self, name: str, slot: Slot, run: Run, fault: str) -> None:
        """Stops serving a model. `fault` says why, or is empty if it left the repository."""
        served = slot.served
        assert served is not None
        slot.served, slot.health, slot.fault = None, None, None  # so that clients get 404 at once
        if fault:
            run.processes.kill(served.copy.models)
            log.error("%s is no longer served: %s.", name, fault.rstrip("."))
            slot.announce(served.spec, "failed", fault)

        def done(_: Outcome) -> None:
            served.discard()
            if not fault:
                why = "is not staged any more" if served.spec.kind == "staged" else "was removed"
                log.info("%s %s, and is no longer served.", name, why)

        unloading = partial(run.loader.unload, served.copy)
        self._change(slot, run, "unload", load_deadline(slot.load_seconds), unloading, done)

    def _repair(self, name: str, slot: Slot, run: Run) -> None:
        served, fault = slot.served, slot.fault
        assert served is not None and fault is not None
        log.warning("Reloading %s: %s.", ", ".join(fault.models), fault.reason.rstrip("."))
        run.processes.kill(fault.models)
        run.repairs += 1

        def done(outcome: Outcome) -> None:
            if isinstance(outcome, Exception):
                slot.failed_repairs += 1
                slot.fault = Fault(f"reloading failed ({outcome})", served.copy.models)
            else:
                slot.serve(served, outcome or Loaded(), slot.load_seconds)
                log.info("%s is serving again.", name)

        reloading = partial(run.loader.reload, served.copy, fault.models)
        self._change(slot, run, "repair", load_deadline(slot.load_seconds), reloading, done)

    def _reload(self, slot: Slot, run: Run) -> None:
        assert slot.served is not None
        models = sorted(run.bloated.intersection(slot.served.copy.models))
        run.bloated -= set(models)
        log.warning("Reloading %s, to free the shared memory of large requests.", ", ".join(models))

        def done(outcome: Outcome) -> None:
            if isinstance(outcome, Exception):
                log.warning("That failed: %s", outcome)

        reloading = partial(run.loader.reload, slot.served.copy, models)
        self._change(slot, run, "reload", load_deadline(slot.load_seconds), reloading, done)

    def _check(self, name: str, slot: Slot, run: Run) -> None:
        health, slot.is_checking = slot.health, True
        assert health is not None

        def done(canary: Canary | Exception) -> None:
            slot.is_checking = False
            if isinstance(canary, Canary):
                health.record(canary, time.monotonic())

        self._background.run(
            partial(run_canary, run.triton.address, name, health.canary_timeout), done
        )

    def _abort(self, slot: Slot, run: Run) -> None:
        assert slot.change is not None
        if loading := slot.prepared if slot.change.kind == "switch" else slot.served:
            run.processes.kill(loading.copy.models, slot.spared)
        slot.change = Change(slot.change.kind, time.monotonic() + _ABORT_SECONDS, is_aborted=True)

    def _change(
        self,
        slot: Slot,
        run: Run,
        kind: Kind,
        seconds: float,
        work: Callable[[], Loaded | None],
        done: Callable[[Outcome], None],
    ) -> None:
        """Runs a load or an unload in the background, with a deadline `seconds` from now."""
        slot.change, slot.spared = Change(kind, time.monotonic() + seconds), run.processes.refresh()

        def attempt() -> Loaded | None:
            try:
                return work()
            except BoxcarError:
                time.sleep(_EXIT_SECONDS)
                raise

        def finish(outcome: Outcome) -> None:
            if not run.triton.is_up:
                if kind == "unload":  # its copy must still be deleted
                    done(outcome)
                return
            assert slot.change is not None
            if slot.change.is_aborted and isinstance(outcome, Exception) and not slot.fault:
                outcome = ServerError(f"It did not load within {seconds:.0f} s.")
            slot.change, slot.is_held = None, False
            run.processes.refresh()
            done(outcome)

        self._background.run(attempt, finish)

    def _interrupt(self, name: str, slot: Slot, reason: str) -> None:
        """Counts a fault during a switch. The switch is tried again, up to a limit."""
        assert slot.prepared is not None
        slot.interruptions += 1
        if slot.interruptions >= _MAX_INTERRUPTIONS:
            again = "To try it once more, run its `boxcar build` again."
            self._fail(name, slot, slot.prepared.spec, f"{reason} {again}")

    def _fail(self, name: str, slot: Slot, spec: Spec, reason: str) -> None:
        if slot.served:
            old = slot.served.spec
            kept = "Its earlier copy" if old.kind == "own" else f"Version {old.version}"
            reason += f" {kept} goes on serving."
        log.error("Cannot serve %s: %s", _title(name, spec), reason)
        slot.announce(spec, "failed", reason)
        slot.drop_prepared()

    def _try_own_models_again(self) -> None:
        """Retries users' models that failed to load. One may have needed the model just loaded."""
        for slot in self._slots.values():
            has_failed = not (slot.served or slot.prepared or slot.is_preparing)
            if has_failed and slot.tried and slot.tried.kind == "own":
                slot.tried = None


def _title(name: str, spec: Spec) -> str:
    return f"your model {name}" if spec.kind == "own" else f"version {spec.version} of {name}"


def _warn_of_lost_names(old: Release, new: Release) -> None:
    if lost := lost_names(old.manifest.labels, new.manifest.labels):
        log.warning("It lacks these class names, so filters on them now fail: %s.", lost)
