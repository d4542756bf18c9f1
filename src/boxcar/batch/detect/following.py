"""Tracks, zones and lines over a run's videos, by the stages that a stream has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from boxcar.batch.detect.inputs import Item
from boxcar.batch.detect.record import Record
from boxcar.client.asynchronous import Description
from boxcar.core.options import as_parameters
from boxcar.streams.stages.counts import Counts
from boxcar.streams.stages.drawing import draw_scene
from boxcar.streams.stages.pipeline import Pipeline, counts_objects, tracking_of
from boxcar.streams.stages.thresholds import Thresholds
from boxcar.streams.stream import Stream


class Following:
    def __init__(
        self, stream: Stream, description: Description, options: Mapping[str, Any], tiled: bool
    ) -> None:
        """Raises `UsageError` for a class that the detector lacks."""
        self._stream, self._labels = stream, description.labels
        in_effect = description.options_for(options)
        stream.check_classes(self._labels, in_effect.classes)
        self._start_video()
        self.tracks = tracking_of(stream) is not None
        self._totals: dict[str, Counts] = {}
        self._thresholds = None
        # Between tiles, an unsure piece could be merged into a box that is published.
        if self._pipeline.floor is not None and not tiled:
            self._thresholds = Thresholds(as_parameters(options), in_effect, self._pipeline.floor)
        self.options = self._thresholds.parameters if self._thresholds else options
        """To send in place of the run's own."""

    @property
    def settings(self) -> dict[str, Any]:
        return {key: self._stream.to_dict()[key] for key in ("track", "zones", "lines")}

    def __call__(self, items: Iterable[Item]) -> Iterator[Item]:
        """The last frame is held back, as it also carries what the video's end closes."""
        held: list[Item] = []
        for item in items:
            if item.found is not None:
                yield from held
                held = [self._followed(item)]
                continue
            if item.record.frame is None:
                if closing := self._pipeline.end():
                    events = [*(held[0].record.events or ()), *closing]
                    held[0] = replace(held[0], record=replace(held[0].record, events=events))
                self._start_video()
                yield from (*held, item)
                held = []
            elif held:
                held.append(item)
            else:
                yield item

    def count(self, record: Record) -> None:
        if record.events is not None:
            self._totals.setdefault(record.file, Counts()).add(record.events)

    def totals(self) -> dict[str, Any]:
        """By video."""
        return {file: counts.to_dict(self._stream) for file, counts in self._totals.items()}

    def _start_video(self) -> None:
        self._pipeline, self._counts = Pipeline(), Counts()
        self._pipeline.adopt(self._stream)
        self._pipeline.use_labels(self._labels)

    def _followed(self, item: Item) -> Item:
        assert item.found is not None
        passes = self._thresholds.passed_by(item.found) if self._thresholds else None
        scene = self._pipeline(item.found, item.record.time or 0, passes)
        self._counts.add(scene.events)
        events = scene.events if counts_objects(self._stream) else None
        record, drawn = replace(item.record, events=events, **scene.to_dict()), item.drawn
        if drawn is not None:
            drawn = draw_scene(drawn, scene, self._stream, self._counts.to_dict(self._stream))
        return replace(item, record=record, drawn=drawn)
