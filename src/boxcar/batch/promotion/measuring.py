"""Measuring two served versions on the same images."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING

import numpy as np

from boxcar.batch.promotion.comparison import Comparison, Pair
from boxcar.client.sync import Client
from boxcar.core.agreement import agreement
from boxcar.core.candidates import Candidates
from boxcar.core.detections import Detections
from boxcar.core.errors import ModelError, RequestError
from boxcar.core.options import folded
from boxcar.vision.images import as_payload
from boxcar.vision.tasks.vector import Vector

if TYPE_CHECKING:
    from boxcar.build.annotations.dataset import Dataset

_CONCURRENCY = 8

Advance = Callable[[], None]


def measure_in_turns(
    comparison: Comparison,
    clients: Sequence[Client],
    files: Sequence[Path],
    advance: Advance,
    phrases: Sequence[Sequence[str] | None],
    vector: str | None = None,
) -> None:
    """Measures agreement and latency, with each version's own default options.

    `phrases` has what to ask each version for, if it needs any.
    `vector` is the key of an attribute whose numbers must agree too.
    """
    seconds: tuple[list[float], list[float]] = ([], [])
    pairs = []
    ids: dict[tuple[str, ...], int] = {}
    for number, file in enumerate(files):
        answers, image = {}, as_payload(file)
        # The order alternates, as whichever goes second finds warmer caches.
        for side in (1, 0) if number % 2 else (0, 1):
            try:
                if number == 0:  # warms the version up
                    clients[side].detect(image, classes=phrases[side])
                started = time.perf_counter()
                answers[side] = clients[side].detect(image, classes=phrases[side])
            except RequestError as error:
                raise RequestError(f"{file}: {error}") from error
            seconds[side].append(time.perf_counter() - started)
        # A stage that only one of them has is no disagreement.
        keys = sorted(answers[0].attributes.keys() & answers[1].attributes.keys())
        pairs.append((_rows(answers[0], keys, ids, vector), _rows(answers[1], keys, ids, vector)))
        advance()
    agreed = agreement(pairs, shapes=Vector().likeness if vector else None)
    comparison.agreement = None if agreed is None else round(agreed, 4)
    comparison.latency_ms = Pair(*(round(median(each) * 1e3, 2) for each in seconds))


def measure_ap(
    comparison: Comparison,
    clients: Sequence[Client],
    names: Sequence[str],
    dataset: Dataset,
    advance: Advance,
) -> None:
    """Measures each version's AP over the classes that both have, or box AP if tasks differ."""
    from boxcar.batch.evaluate.run import evaluate

    live, staged = (
        evaluate(client, name, dataset, {}, None, _CONCURRENCY, advance)
        for client, name in zip(clients, names, strict=True)
    )
    if live.metric != staged.metric:
        comparison.metric, comparison.AP = "box", Pair(live.box_AP or 0, staged.box_AP or 0)
        return
    by_class = live.scores.by_class, staged.scores.by_class
    shared = [name for name in by_class[0] if by_class[1].get(name, {}).get("AP") is not None]
    if not shared:
        raise ModelError("The two versions share no annotated class, so AP cannot compare them.")
    comparison.metric = live.metric
    comparison.AP = Pair(
        *(round(fmean(each[name]["AP"] or 0 for name in shared), 2) for each in by_class)
    )


def _rows(
    found: Detections, keys: Sequence[str], ids: dict[tuple[str, ...], int], vector: str | None
) -> Candidates:
    """Detections as rows. Two have one class id if their labels and their texts are the same."""
    attributes = (found.attributes[key] for key in keys)
    texts = zip(found.labels, *(a.values for a in attributes if a.scores is not None), strict=True)
    classes = [ids.setdefault(tuple(map(folded, each)), len(ids)) for each in texts]
    numbers = [found.attributes[vector].values] if vector else []
    return Candidates(np.column_stack([found.boxes, found.scores, classes, *numbers]))
