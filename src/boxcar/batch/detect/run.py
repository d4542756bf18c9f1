"""One run of `boxcar detect`."""

from __future__ import annotations

import json
import logging
import os
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, filterfalse, islice
from typing import TYPE_CHECKING, Any

from boxcar.batch.detect import writers
from boxcar.batch.detect.annotated_video import AnnotatedVideo
from boxcar.batch.detect.csv_file import Csv
from boxcar.batch.detect.inputs import FrameSettings, Item, is_video, items_of
from boxcar.batch.detect.journal import Journal
from boxcar.batch.detect.outputs import Outputs
from boxcar.batch.detect.pictures import Pictures
from boxcar.batch.detect.record import FORMAT_VERSION, Record
from boxcar.batch.detect.work import ItemDetector
from boxcar.client.served import ServedDetector
from boxcar.client.sync import Client
from boxcar.client.tiles import Tiler
from boxcar.core.errors import ServerError, UnavailableError, UsageError, needs_extra
from boxcar.core.files import write_atomically
from boxcar.core.futures import in_order
from boxcar.core.latency import latency_summary
from boxcar.core.options import as_parameters

if TYPE_CHECKING:
    from boxcar.batch.detect.camera import Camera
    from boxcar.batch.detect.tracking import VideoTracker
    from boxcar.streams.stream import Stream

log = logging.getLogger(__name__)

# The limits on what is in flight at once.
_MAX_TILED_IMAGES = 2  # each is many requests already
_MAX_CAMERA_FRAMES = 2  # more would only add lag
_MAX_FRAME_BYTES = 128 * 2**20

Progress = Callable[[float, int | None], None]
"""Takes the number of files done, in which a video counts as a fraction, and the frame's number."""


@dataclass(frozen=True)
class DetectPlan:
    """The inputs, settings and outputs of one run."""

    files: Sequence[str]
    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    outputs: Outputs = field(default_factory=Outputs)
    concurrency: int = 16
    warmup: int = 0
    resume: bool = False
    tile: int | None = None
    loaded: Mapping[str, bytes] = field(default_factory=dict)
    """The contents of inputs that are already in memory, such as standard input."""
    left_out: int = 0
    """How many files in its folders are neither images nor videos."""
    stream: Stream | None = None
    """The settings for tracking, zones and lines in its videos."""
    camera: Camera | None = None
    """The camera to read. Its name is then the only entry of `files`."""


class Run:
    """One run of `boxcar detect`.

    Making one checks the plan and makes the output folders, before any server is needed. `execute`
    then reads the inputs as items, detects in them on a pool of threads, and takes the results in
    their order. Each result passes through the tracker, if there is one, and goes to the journal
    and to every writer. The run holds those open files, and the counts for its metrics.
    """

    def __init__(self, plan: DetectPlan) -> None:
        self._plan = plan
        if plan.resume and plan.outputs.journal is None:
            raise UsageError("--resume needs an output to continue, such as --jsonl FILE.")
        if plan.stream and (other := next(filterfalse(is_video, plan.files), None)):
            raise UsageError(f"Tracks, zones and lines need videos, and {other} is not one.")
        if plan.stream and (plan.outputs.dataset or plan.outputs.crops):
            raise UsageError(
                "Tracking asks for unsure objects too, which would be saved as labels. Make "
                "--dataset and --crops in a run of their own."
            )
        if plan.camera and (plan.resume or plan.warmup):
            raise UsageError("--resume and --warmup need files, as a camera cannot be read twice.")
        self._tracker: VideoTracker | None = None
        if plan.tile or plan.outputs.saves_pictures:
            with needs_extra("media"):
                from boxcar.vision.other_formats import lift_pillow_limit
            lift_pillow_limit()
        self._paths = writers.OutputPaths(plan.files)
        plan.outputs.prepare(plan.files, self._paths, plan.resume)
        self._journal: Journal | None = None
        self._writers: list[Callable[[Record], None]] = []
        results = plan.outputs.output_dir
        self._folder = writers.ResultFolder(results, self._paths) if results else None
        self._video = AnnotatedVideo(partial(plan.outputs.annotated_path, paths=self._paths))
        self._video_failed = False
        self._latencies = array("d")
        self.failed = 0
        self.resumed = 0

    def execute(
        self, client: Client, show: Callable[[Record], None], progress: Progress
    ) -> dict[str, Any]:
        """Calls `show` with each new result, and reports its progress. Returns the metrics."""
        plan = self._plan
        served = ServedDetector(client, plan.options)
        described = served.description
        in_effect = described.options_for(plan.options)
        if plan.stream or plan.tile:
            described.require_objects("Tracking" if plan.stream else "--tile")
        frame_plan = self._start_tracking(served, client).frame_plan if plan.stream else None
        options = frame_plan.parameters if frame_plan else plan.options
        tiler = Tiler(client, plan.tile, options, in_effect) if plan.tile else None
        # Tracked frames hold only the first detector's objects.
        labels = described.labels if frame_plan else described.every_label
        self._pictures = pictures = Pictures(plan.outputs, plan.files, labels, described, in_effect)
        detector = ItemDetector(
            client, options, tiler, described.max_image_bytes, pictures, bool(frame_plan)
        )
        # A pipeline crops from the picture that it is sent, so its frames are not shrunk.
        resize = (lambda: None) if described.then and not frame_plan else served.resize
        kept_whole = plan.outputs.saves_pictures or bool(frame_plan and frame_plan.crops_tracks)
        frame_settings = FrameSettings(
            resize, in_effect.region, bool(tiler), kept_whole, plan.camera, plan.outputs.stride
        )

        with ExitStack() as stack:
            files, frames_done = self._open_outputs(stack, served)
            done = len(plan.files) - len(files)
            progress(done, None)
            items = items_of(files, plan.loaded, {}, frame_settings)
            warming = (item for item in items if item.image is not None)
            for item in islice(cycle(warming), plan.warmup):
                detector(item)
            started = time.perf_counter()
            items = items_of(files, plan.loaded, frames_done, frame_settings)
            results = self._results(stack, detector, items)
            try:
                for item in self._tracker(results) if self._tracker else results:
                    self._stop_if_version_changed(served)
                    self._write(item, show)
                    if item.record.frame is None:
                        done += 1
                    progress(done + item.share, item.record.frame)
            except UnavailableError as error:
                again = " Then add --resume to continue." if self._journal else ""
                raise UnavailableError(f"{error}{again}") from error
            metrics = self._metrics(time.perf_counter() - started)
            self._check_for_mixed_versions(served)
        if plan.outputs.metrics:
            write_atomically(plan.outputs.metrics, json.dumps(metrics, indent=2) + "\n")
        return metrics

    def _start_tracking(self, served: ServedDetector, client: Client) -> VideoTracker:
        from boxcar.batch.detect.tracking import VideoTracker

        plan = self._plan
        assert plan.stream is not None
        stream = plan.stream.model_copy(update={"options": dict(plan.options), "tile": plan.tile})
        self._tracker = VideoTracker(stream, served.description, client, bool(plan.outputs.blur))
        self._writers.append(self._tracker.count)
        return self._tracker

    def _open_outputs(
        self, stack: ExitStack, served: ServedDetector
    ) -> tuple[list[str], dict[str, set[int]]]:
        """Returns the files still to do, and the frames of them that are done."""
        plan, outputs, tracker = self._plan, self._plan.outputs, self._tracker
        stack.callback(self._video.abandon)
        if outputs.journal:
            settings = {
                "model": plan.model,
                "options": as_parameters(plan.options),
                "tile": plan.tile,
                "folders": [str(folder.resolve()) for folder in outputs.folders],
                "inputs_under": self._paths.root if outputs.folders else None,
                **outputs.picture_settings,
            } | (tracker.settings if tracker else {})
            self._journal = journal = Journal(outputs.journal, settings, served)
            if plan.resume and not journal.path.exists():
                log.info(
                    "There is no earlier run to resume, so this one starts from the beginning."
                )
            whole_videos_only = bool(outputs.annotate or tracker)
            journal.start(plan.resume, whole_videos_only, plan.loaded, self._discard)
            stack.callback(journal.close)
            if dataset := self._pictures.dataset:
                stack.callback(dataset.finish, journal.records)
            if outputs.coco:
                labels = served.description.every_label
                stack.callback(writers.write_coco, outputs.coco, journal.records, labels)
        elif outputs.coco:
            raise UsageError("--coco needs a regular file, because it is written last.")
        csv = partial(Csv, model=served.description, tracks=bool(tracker and tracker.tracks))
        for path, writer in ((outputs.jsonl, writers.JsonLines), (outputs.csv, csv)):
            if path:
                file = path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
                self._writers.append(writer(stack.enter_context(file)))
        if self._journal is None:
            return list(plan.files), {}

        done = set(map(os.path.realpath, self._journal.finished_videos()))
        frames: dict[str, set[int]] = {}
        for record in self._journal.records():
            self.resumed += 1
            for write in self._writers:
                write(record)
            if record.frame is None:
                done.add(os.path.realpath(record.file))
            else:
                frames.setdefault(os.path.realpath(record.file), set()).add(record.frame)
        files = [file for file in plan.files if os.path.realpath(file) not in done]
        return files, {f: frames.get(os.path.realpath(f), set()) for f in files if is_video(f)}

    def _results(
        self, stack: ExitStack, detector: ItemDetector, items: Iterator[Item]
    ) -> Iterator[Item]:
        plan = self._plan
        workers = min(plan.concurrency, _MAX_TILED_IMAGES) if plan.tile else plan.concurrency
        if plan.camera:
            workers = min(workers, _MAX_CAMERA_FRAMES)
        pool = ThreadPoolExecutor(workers)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)

        # Twice the workers, so that one slow image does not leave the others idle.
        window = 2 * workers

        def submit(item: Item) -> Future[Item]:
            nonlocal window
            fitting = max(1, _MAX_FRAME_BYTES // max(1, item.held_bytes))
            window = min(2 * workers, fitting)
            draw, save_to = plan.outputs.annotate is not None, None
            if draw and item.record.frame is None:
                save_to = plan.outputs.annotated_path(item.record.file, self._paths)
            return pool.submit(detector, item, draw, save_to)

        return stack.enter_context(closing(in_order(map(submit, items), lambda: window)))

    def _stop_if_version_changed(self, served: ServedDetector) -> None:
        """Stops a run that writes files, so that no file mixes the results of two versions."""
        if self._journal and served.has_switched():
            raise ServerError(
                "Another version of the detector went live, so the run stopped. Its outputs hold "
                "only the first one's results. Roll back and add --resume, or start over."
            )

    def _check_for_mixed_versions(self, served: ServedDetector) -> None:
        message = "The detector was replaced during the run, so the results may be mixed."
        with suppress(UnavailableError):  # the work is done, so a stopped server is no error
            if served.was_replaced():
                if self._journal:
                    raise ServerError(f"{message} Start over, without --resume.")
                log.warning("%s", message)

    def _write(self, item: Item, show: Callable[[Record], None]) -> None:
        record = item.record
        if record.frame is not None:
            self._video_failed |= record.error is not None
            if item.drawn is not None:
                self._video.add(record, item.drawn)
        elif is_video(record.file):
            record = self._end_video(item)
            if record.error is None:
                return
        if item.seconds is None:
            self.failed += 1
        else:
            self._latencies.append(item.seconds)
        # The record's own file is written before the journal, or a resume could skip it unwritten.
        if self._folder:
            self._folder(record)
        if self._journal:
            self._journal.add(record, item.stamp)
        for write in (*self._writers, show):
            write(record)

    def _end_video(self, item: Item) -> Record:
        """Returns the video's own record, which is kept only if it holds an error."""
        not_written = self._video.finish()
        record = replace(item.record, error=item.record.error or not_written)
        if self._journal and not (self._video_failed or record.error):
            self._journal.finish_video(record.file, item.stamp)
        self._video_failed = False
        return record

    def _discard(self, record: Record) -> None:
        if self._folder:
            self._folder.discard(record)
        self._pictures.discard(record)

    def _metrics(self, seconds: float) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "succeeded": len(self._latencies),
            "failed": self.failed,
            "resumed": self.resumed,
            "left_out": self._plan.left_out,
            "concurrency": self._plan.concurrency,
            "wall_seconds": round(seconds, 4),
            "images_per_second": round(len(self._latencies) / seconds, 2),
            "latency_ms": latency_summary(self._latencies),
            **({"counts": self._tracker.totals()} if self._tracker else {}),
        }
