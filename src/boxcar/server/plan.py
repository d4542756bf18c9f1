"""The supervisor's decisions: from what is wanted and what is observed to actions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from boxcar.server.specs import Spec

BACK_OFF_SECONDS = (0, 1, 2, 4, 8)  # before each start, by the number that have failed in a row
MAX_FAILED_REPAIRS = 2
MAX_REPAIRS = 10  # Triton never frees a model whose requests died with it. A restart does

Kind = Literal[
    "start",  # Triton, with every live model
    "restart",  # end Triton, which is then started again
    "give_up",  # end the server
    "prepare",  # copy a spec out of the repository, and build its engine
    "switch",  # move clients to the prepared spec
    "unload",
    "forget",  # a name that is neither wanted nor served
    "repair",  # replace the processes of a fault
    "reload",  # replace processes that work, to free their shared memory
    "check",  # send a canary
    "abort",  # end the processes that a change is loading, so that it fails
]


class Action(NamedTuple):
    kind: Kind
    model: str = ""
    reason: str = ""


class Change(NamedTuple):
    """An action under way that loads or unloads. A model has one at a time."""

    kind: Kind
    deadline: float
    is_aborted: bool = False


@dataclass(frozen=True)
class Model:
    served: Spec | None = None
    tried: Spec | None = None
    """The last spec that was taken up. One that failed is not tried again until it changes."""
    prepared: Spec | None = None
    is_preparing: bool = False
    change: Change | None = None
    fault: str | None = None
    failed_repairs: int = 0
    is_bloated: bool = False
    needs_check: bool = False


@dataclass(frozen=True)
class Observed:
    now: float
    triton: Literal["down", "starting", "up"]
    models: Mapping[str, Model] = field(default_factory=dict)
    fault: str | None = None
    """What is wrong with Triton itself, or why it is down."""
    down_since: float = 0
    failed_starts: int = 0
    repairs: int = 0
    """How many repairs there were since Triton started."""
    takes_own_models: bool = False
    """Whether Triton was started with the flags and the GPUs that users' models need."""


def decide(wanted: Mapping[str, Spec], seen: Observed) -> list[Action]:
    if seen.triton == "down":
        if seen.failed_starts >= len(BACK_OFF_SECONDS):
            reason = f"Giving up after {seen.failed_starts} failed starts in a row: {seen.fault}"
            return [Action("give_up", reason=reason)]
        is_due = seen.now >= seen.down_since + BACK_OFF_SECONDS[seen.failed_starts]
        return [Action("start")] if is_due else []
    if seen.triton == "starting":
        return []
    if why := next(_reasons_to_restart(wanted, seen), None):
        return [Action("restart", reason=why)]
    return [
        action
        for name in sorted({*wanted, *seen.models})
        for action in _for_model(name, wanted.get(name), seen.models.get(name, Model()), seen.now)
    ]


def _reasons_to_restart(wanted: Mapping[str, Spec], seen: Observed) -> Iterator[str]:
    if seen.fault:
        yield seen.fault
    for name, model in seen.models.items():
        if model.change and model.change.is_aborted and seen.now > model.change.deadline:
            yield f"it is stuck on {name}"
        if model.fault and model.failed_repairs >= MAX_FAILED_REPAIRS and _is_essential(model):
            yield model.fault
        if model.fault and seen.repairs >= MAX_REPAIRS and not model.change:
            yield f"{model.fault}, after {seen.repairs} repairs"
    if not seen.takes_own_models and any(spec.kind == "own" for spec in wanted.values()):
        yield "the repository now has a model of your own"


def _for_model(name: str, spec: Spec | None, model: Model, now: float) -> Iterator[Action]:
    if spec and spec != model.tried and not (model.is_preparing or model.change):
        yield Action("prepare", name)
    if change := model.change:
        # Clients of a broken version must not wait for the next one to load.
        is_in_the_way = model.fault and change.kind != "repair" and change.kind != "unload"
        if not change.is_aborted and (now > change.deadline or is_in_the_way):
            yield Action("abort", name)
    elif spec is None:
        if model.served or not model.is_preparing:
            yield Action("unload" if model.served else "forget", name)
    elif model.fault:
        is_hopeless = model.failed_repairs >= MAX_FAILED_REPAIRS
        yield Action("unload" if is_hopeless else "repair", name, model.fault)
    elif model.prepared == spec:
        yield Action("switch", name)
    elif model.is_bloated:
        yield Action("reload", name)
    elif model.needs_check:
        yield Action("check", name)


def _is_essential(model: Model) -> bool:
    """Whether a model is worth restarting Triton for. A staged or a user's own one is unloaded."""
    return model.served is not None and model.served.kind in ("live", "blank")
