"""How a staged version differs from the live one, and which differences are past the limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from boxcar.core.class_names import listed, names_lost, names_renumbered
from boxcar.core.manifest import Manifest

DEFAULT_MAX_AP_LOSS, DEFAULT_MIN_AGREEMENT = 1.0, 0.5


class Pair(NamedTuple):
    live: float
    staged: float


@dataclass(frozen=True)
class Limits:
    """How much worse a staged version may be. The fields are `boxcar promote`'s flags."""

    allow_class_changes: bool = False
    max_ap_loss: float | None = None
    min_agreement: float | None = None
    max_slowdown: float | None = None


@dataclass
class Comparison:
    """How a staged version differs from the live one.

    `of` compares their manifests, and `measuring` adds the figures from images. The two `judge_`
    methods add a refusal for each difference that is past the limits. The repository's history
    stores the fields under these names.
    """

    live: int
    staged: int
    classes_lost: list[str]
    classes_renumbered: list[str]
    task_change: tuple[str, str] | None
    stages_lost: list[str] = field(default_factory=list)
    prompts_lost: bool = False
    images: int = 0
    agreement: float | None = None
    """How well the versions' boxes and attributes agree.

    It is None with no images, or if neither finds anything.
    """
    metric: str | None = None
    AP: Pair | None = None
    """Each version's AP, over the annotated classes that both have."""
    latency_ms: Pair | None = None
    """Each version's median latency, for one image at a time."""
    refusals: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, versions: Sequence[int], live: Manifest, staged: Manifest) -> Comparison:
        labels = live.every_label, staged.every_label
        tasks = None if _task_of(live) == _task_of(staged) else (_task_of(live), _task_of(staged))
        kept = {(stage.key, stage.task) for stage in staged.then}
        stages = [stage.key for stage in live.then if (stage.key, stage.task) not in kept]
        lost, renumbered = names_lost(*labels), names_renumbered(*labels)
        prompts = bool(live.text_encoder_sha256 and not staged.text_encoder_sha256)
        return cls(versions[0], versions[1], lost, renumbered, tasks, stages, prompts)

    def judge_classes(self, limits: Limits) -> None:
        changes = []
        if self.classes_lost:
            changes.append(f"It lacks the classes {listed(self.classes_lost)}")
        if self.classes_renumbered:
            changes.append(f"It gives other ids to {listed(self.classes_renumbered)}")
        if self.stages_lost:
            changes.append(f"It lacks the second stages {listed(self.stages_lost)}")
        if self.prompts_lost:
            changes.append("It takes no text prompts, so requests for other phrases would fail")
        if self.task_change:
            changes.append("Its task changes from {} to {}".format(*self.task_change))
        if not limits.allow_class_changes:
            self.refusals += [
                f"{change}; --allow-class-changes accepts that." for change in changes
            ]

    def judge_figures(self, limits: Limits) -> None:
        max_loss = DEFAULT_MAX_AP_LOSS if limits.max_ap_loss is None else limits.max_ap_loss
        if self.AP and (loss := round(self.AP.live - self.AP.staged, 2)) > max_loss:
            self.refusals.append(
                f"It loses {loss:.2f} AP, from {self.AP.live:.2f} to {self.AP.staged:.2f}, and "
                f"--max-ap-loss is {max_loss:g}."
            )
        # A better model disagrees too, so with an AP there is no default limit on agreement.
        default = 0 if self.AP else DEFAULT_MIN_AGREEMENT
        min_agreement = default if limits.min_agreement is None else limits.min_agreement
        if min_agreement and self.agreement is None:
            self.refusals.append(
                "Neither version finds anything in these images, so they show nothing. Pass others."
            )
        elif self.agreement is not None and self.agreement < min_agreement:
            self.refusals.append(
                f"Its agreement is {self.agreement:.3f}, and --min-agreement is {min_agreement:g}."
            )
        if self.latency_ms and limits.max_slowdown:
            before, after = self.latency_ms
            if after > limits.max_slowdown * before:
                self.refusals.append(
                    f"It takes {after / before:.2f} times as long, {after:.1f} ms against "
                    f"{before:.1f}, and --max-slowdown is {limits.max_slowdown:g}."
                )

    def to_dict(self) -> dict[str, object]:
        return {
            key: value._asdict() if isinstance(value, Pair) else value
            for key, value in vars(self).items()
        }


def _task_of(version: Manifest) -> str:
    """Its task, with the length of the vector if that is all its answer."""
    stage = version.whole_image
    length = stage and version.heads[stage.key].length
    return f"{version.served_task} ({length} numbers)" if length else version.served_task
