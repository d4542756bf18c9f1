"""The supervisor's decisions: from what is wanted and what is observed to actions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from boxcar.processes.child import ChildStatus

if TYPE_CHECKING:  # `boxcar gateway` runs without the libraries that read a repository
    from boxcar.server.specs import Spec

TRITON = "Triton"
BACK_OFF_SECONDS = (0, 1, 2, 4, 8)  # before each start, by the number that have failed in a row
MAX_FAILED_REPAIRS = 2
MAX_REPAIRS = 10  # Triton never frees a model whose requests died with it. A restart does

Kind = Literal[
    "start",  # a child
    "restart",  # end a child, which is then started again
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
    """One thing for the supervisor to do."""

    kind: Kind
    name: str
    """The child's or the model's."""
    reason: str = ""


class Change(NamedTuple):
    """An action under way that loads or unloads. A model has one at a time."""

    kind: Kind
    deadline: float
    is_aborted: bool = False


@dataclass(frozen=True)
class Model:
    """What the supervisor observes of one model. It is a snapshot of its `Slot`."""

    served: Spec | None = None
    tried: Spec | None = None
    """The last spec that was prepared. One that failed is not tried again until it changes."""
    prepared: Spec | None = None
    is_preparing: bool = False
    change: Change | None = None
    fault: str | None = None
    failed_repairs: int = 0
    is_bloated: bool = False
    """Whether its shared memory has grown while /dev/shm is short."""
    needs_check: bool = False


@dataclass(frozen=True)
class Observed:
    """All that `decide` needs to know, from one turn of the supervisor's loop."""

    now: float
    children: Mapping[str, ChildStatus]
    wanted: Mapping[str, Spec] = field(default_factory=dict)
    """What the repository asks for. This and the rest are observed only while Triton is up."""
    models: Mapping[str, Model] = field(default_factory=dict)
    repairs: int = 0
    """How many repairs there were since Triton started."""
    takes_own_models: bool = False
    """Whether Triton was started with the flags and the GPUs that users' models need."""


def decide(seen: Observed) -> list[Action]:
    """Chooses this turn's actions. It is a pure function."""
    actions = [a for name, each in seen.children.items() for a in _for_child(name, each, seen.now)]
    triton = seen.children.get(TRITON)
    if triton is None or triton.phase != "up" or triton.fault:
        return actions
    if why := next(_reasons_to_restart_triton(seen), None):
        return [*actions, Action("restart", TRITON, why)]
    for name in sorted({*seen.wanted, *seen.models}):
        actions += _for_model(name, seen.wanted.get(name), seen.models.get(name, Model()), seen.now)
    return actions


def _for_child(name: str, child: ChildStatus, now: float) -> Iterator[Action]:
    failures = child.failed_starts
    if child.phase != "down":
        if child.fault:
            yield Action("restart" if child.has_served else "give_up", name, child.fault)
    elif child.ends_server and failures >= len(BACK_OFF_SECONDS):
        reason = f"Giving up after {failures} failed starts in a row: {child.fault}"
        yield Action("give_up", name, reason)
    elif now >= child.down_since + BACK_OFF_SECONDS[min(failures, len(BACK_OFF_SECONDS) - 1)]:
        yield Action("start", name)


def _reasons_to_restart_triton(seen: Observed) -> Iterator[str]:
    for name, model in seen.models.items():
        if model.change and model.change.is_aborted and seen.now > model.change.deadline:
            yield f"it is stuck on {name}"
        if model.fault and model.failed_repairs >= MAX_FAILED_REPAIRS and _is_essential(model):
            yield model.fault
        if model.fault and seen.repairs >= MAX_REPAIRS and not model.change:
            yield f"{model.fault}, after {seen.repairs} repairs"
    if not seen.takes_own_models and any(spec.kind == "own" for spec in seen.wanted.values()):
        yield "the repository now has a model of your own"


def _for_model(name: str, spec: Spec | None, model: Model, now: float) -> Iterator[Action]:
    if spec and spec != model.tried and not (model.is_preparing or model.change):
        yield Action("prepare", name)
    if change := model.change:
        # Clients of a broken version must not wait for the next one to load.
        is_in_the_way = model.fault and change.kind not in ("repair", "unload")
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
