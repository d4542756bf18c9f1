"""One run of `boxcar promote`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from boxcar.batch.promotion.comparison import Comparison, Limits
from boxcar.batch.promotion.measuring import measure_ap, measure_in_turns
from boxcar.build.coco import COCO_80
from boxcar.build.samples import spread_over
from boxcar.client.address import Address
from boxcar.client.rollout import wait_until_served
from boxcar.client.sync import Client
from boxcar.core.contract import STAGED_SUFFIX
from boxcar.core.errors import UsageError, needs_extra
from boxcar.core.image_files import find_images
from boxcar.core.manifest import Manifest
from boxcar.repository.store import Repository
from boxcar.server.copies import Copies
from boxcar.server.gpu import GpuChoice
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror
from boxcar.server.private import private_triton

log = logging.getLogger(__name__)

_LOAD_SECONDS = 1800
_MAX_TIMED_IMAGES = 200

Progress = Callable[[int], AbstractContextManager[Callable[[float, int | None], None]]]


@dataclass(frozen=True)
class PromotionPlan:
    """Which detector to compare, on which images, and within which limits."""

    name: str
    limits: Limits
    images: Path | None = None
    annotations: Path | None = None
    labels: Path | None = None
    server: tuple[Address, Address] | None = None
    """A running server that has both versions. If None, they run in a Triton of their own."""

    def __post_init__(self) -> None:
        limits = self.limits
        needs = (
            ("--annotations", self.annotations, "--images", self.images),
            ("--labels", self.labels, "--annotations", self.annotations),
            ("--max-ap-loss", limits.max_ap_loss, "--annotations", self.annotations),
            ("--min-agreement", limits.min_agreement, "--images", self.images),
            ("--max-slowdown", limits.max_slowdown, "--images", self.images),
        )
        for flag, given, other, other_given in needs:
            if given is not None and other_given is None:
                raise UsageError(f"{flag} needs {other}.")


def compare(repository: Repository, plan: PromotionPlan, progress: Progress) -> Comparison:
    """Compares the staged version with the live one, and records that in the history."""
    versions = repository.require(plan.name), repository.staged(plan.name)
    manifests = [repository.manifest(plan.name, version) for version in versions]
    comparison = Comparison.of(versions, *manifests)
    comparison.judge_classes(plan.limits)
    if plan.images is None:
        log.warning("Without --images, only the class names are compared.")
    elif not comparison.refusals:
        _measure(repository, plan, plan.images, comparison, manifests, progress)
        comparison.judge_figures(plan.limits)
    repository.record_comparison(plan.name, comparison.staged, comparison.to_dict())
    return comparison


def _measure(
    repository: Repository,
    plan: PromotionPlan,
    images: Path,
    comparison: Comparison,
    manifests: Sequence[Manifest],
    progress: Progress,
) -> None:
    dataset, phrases = None, _phrases_for(manifests)
    if plan.annotations:
        if any(each.whole_image for each in manifests):
            raise UsageError(
                f"--annotations measures AP, and a version of {plan.name} finds no objects. "
                "Leave it out, and --images compares their answers."
            )
        with needs_extra("eval"):
            from boxcar.batch.evaluate.run import read_dataset
        known = manifests[0].every_label or manifests[1].every_label
        dataset = read_dataset(plan.annotations, images, plan.labels, known)
    files = [sample.path for sample in dataset.samples] if dataset else find_images(images)
    timed, names = spread_over(files, _MAX_TIMED_IMAGES), (plan.name, plan.name + STAGED_SUFFIX)
    comparison.images = len(files if dataset else timed)
    versions = comparison.live, comparison.staged
    with ExitStack() as stack:
        if plan.server:
            address, status = plan.server
            for name, version, manifest in zip(names, versions, manifests, strict=True):
                wait_until_served(status, name, version, manifest.fingerprint, _LOAD_SECONDS)
        else:
            address = stack.enter_context(_own_server(repository, plan.name, versions))
        clients = [
            stack.enter_context(
                Client(str(address), name, headers=dict(address.headers), ca_file=address.ca_file)
            )
            for name in names
        ]
        total = len(timed) + (2 * len(files) if dataset else 0)
        report_progress, done = stack.enter_context(progress(total)), count(1)

        def advance() -> None:
            report_progress(next(done), None)

        stage = None if comparison.task_change else manifests[0].whole_image
        vector = stage.key if stage and stage.gives == "vector" else None
        measure_in_turns(comparison, clients, timed, advance, phrases, vector)
        if dataset:
            measure_ap(comparison, clients, names, dataset, advance)


def _phrases_for(versions: Sequence[Manifest]) -> list[Sequence[str] | None]:
    """A version with text prompts and no default is asked for the other's classes, or COCO's."""
    known = versions[0].labels or versions[1].labels or COCO_80
    return [known if each.text_encoder_sha256 and not each.labels else None for each in versions]


@contextmanager
def _own_server(repository: Repository, name: str, versions: Sequence[int]) -> Iterator[Address]:
    """Serves both versions in a private Triton, apart from the live server's queues."""
    installation = Installation.find()
    gpu = GpuChoice(installation, None)
    if any(repository.manifest(name, version).device == "gpu" for version in versions):
        gpu.require()

    def fill(copies: Copies, mirror: Mirror) -> None:
        for version, staged in zip(versions, (False, True), strict=True):
            mirror.write(gpu.prepare(copies.detector(repository, name, version, staged)))

    environment = gpu.environment(shares_triton=False)
    with private_triton(installation, fill, environment, _LOAD_SECONDS) as triton:
        yield triton.grpc
