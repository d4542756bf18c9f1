"""Running a run's videos through the pipeline that a stream has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from boxcar.batch.detect.inputs import Item
from boxcar.batch.detect.record import Record
from boxcar.client.description import Description
from boxcar.client.sync import Client
from boxcar.streams.pipeline import Pipeline
from boxcar.streams.stages.counts import Counts
from boxcar.streams.stages.drawing import draw_scene
from boxcar.streams.stream import Stream


class VideoTracker:
    """Adds tracks, zones and lines to a run's frames. Each video gets a new pipeline."""

    def __init__(
        self, stream: Stream, description: Description, client: Client, blurs: bool
    ) -> None:
        """`stream` has the run's options. Raises `UsageError` for a class the detector lacks."""
        self._stream, self._description, self._client = stream, description, client
        self._blurs = blurs
        stream.check_classes(description.labels, description.options_for(stream.options).classes)
        self._start_video()
        self.tracks = stream.tracking is not None
        self._totals: dict[str, Counts] = {}
        self._directions: dict[str, dict[str, tuple[str, str]]] = {}

    @property
    def settings(self) -> dict[str, Any]:
        return {key: self._stream.to_dict()[key] for key in ("track", "zones", "lines")}

    def __call__(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items with their tracks and events.

        Each frame is held back until the next, because the last one also carries the events of the
        video's end.
        """
        held: list[Item] = []
        for item in items:
            if item.found is not None:
                yield from held
                held = [self._tracked(item)]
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
            size, lines = (record.width or 1, record.height or 1), self._stream.lines.items()
            if record.file not in self._directions:
                self._directions[record.file] = {name: at.directions_in(size) for name, at in lines}

    def totals(self) -> dict[str, Any]:
        """Each video's counts."""
        return {
            file: counts.to_dict(self._stream, self._pipeline.places, self._directions[file])
            for file, counts in self._totals.items()
        }

    def _start_video(self) -> None:
        self._pipeline = Pipeline(self._stream)
        self.frame_plan = self._pipeline.frame_plan(self._description)

    def _tracked(self, item: Item) -> Item:
        assert item.found is not None
        scene = self._pipeline(item.found, item.record.time or 0, self.frame_plan.thresholds)
        if self.frame_plan.crops_tracks and item.whole:
            if crops := self._pipeline.attributes.due(scene):
                answer = self._client._run_crops(crops.encode(item.whole.pixels()))
                self._pipeline.attributes.add(crops, answer)
            self._pipeline.finish(scene)
        events = scene.events if self._stream.counts_objects else None
        record, drawn = replace(item.record, events=events, **scene.to_dict()), item.drawn
        if drawn is not None:
            if self._blurs:  # a text that was read would reveal what is blurred
                scene.found = replace(scene.found, attributes={})
            drawn = draw_scene(drawn, scene, self._stream, self._pipeline.counts())
        return replace(item, record=record, drawn=drawn, whole=None)
