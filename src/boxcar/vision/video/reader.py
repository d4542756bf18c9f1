"""Opening and decoding a video, for files and for cameras alike."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av

from boxcar.core.errors import VideoError
from boxcar.vision.truncation import is_cut_short
from boxcar.vision.video.failures import (
    USE_THE_STREAM,
    why_device_failed,
    why_file_failed,
    why_url_failed,
)
from boxcar.vision.video.frame import Frame
from boxcar.vision.video.timeline import MAX_STEP, MAX_STEP_OF_BROADCASTS, DisplayStamps, Timeline

SourceKind = Literal["network", "file", "device"]

OPEN_SECONDS, STALL_SECONDS = 10.0, 5.0
_USUAL_RATE = 25
_MAX_PIXEL_ASPECT = 8  # a ratio beyond this is a broken tag
_DURATION_SLACK = 1.0
# The protocols that a URL may use. `file` is not one, so that a playlist cannot name local files.
_NETWORK = "tcp,udp,rtp,srtp,tls,crypto,http,https,httpproxy,rtmp,rtmps"
_OPTIONS: dict[SourceKind, dict[str, str]] = {
    "network": {"protocol_whitelist": _NETWORK, "rtsp_transport": "tcp", "fpsprobesize": "0"},
    "file": {"protocol_whitelist": "file"},
    "device": {},
}
# Before 19, PyAV fails on a tag that is not UTF-8 without this option. 19 takes any tag.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# FFmpeg also plays stills, and text files as terminal art.
_STILL_FORMATS = ("image2", "_pipe", "ico")
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")


class RecordedFrame(NamedTuple):
    """A frame of a recording, with its number and its time."""

    number: int
    time: float
    """The seconds into the video at which a player shows it."""
    frame: Frame | None
    """The frame, or None if it is too damaged to decode."""


@contextmanager
def open_video(
    location: str, kind: SourceKind = "file", options: Mapping[str, str] | None = None
) -> Iterator[Video]:
    """Opens a video. FFmpeg's errors in the block become a `VideoError`, which omits the URL."""
    # Absolute, so that a name with a colon is not taken for a protocol.
    path = Path(location).absolute() if kind == "file" else None
    was_open = False
    try:
        with av.open(
            str(path or location),
            format="v4l2" if kind == "device" else None,
            options=_OPTIONS[kind] | dict(options or {}),
            timeout=None if path else (OPEN_SECONDS, STALL_SECONDS),
            **_ANY_TAGS,
        ) as container:
            was_open = True
            yield Video(container, path)
    except (av.FFmpegError, OSError) as error:
        if kind == "network":
            reason = why_url_failed(error, was_open)
        elif kind == "device":
            reason = why_device_failed(error)
        else:
            reason = "it is cut short" if _is_cut_short(path) else why_file_failed(error)
        raise VideoError(reason) from None


def holds_video(file: str) -> bool:
    """Whether FFmpeg finds a video in a file whose name does not say."""
    try:
        with open_video(file) as video:
            return not video.has_still_format
    except VideoError:
        return False


class Video:
    """An open video: its container, its first decodable stream of pictures, and the decoder.

    `open_video` makes one. A recording is read with `recorded_frames`, which numbers and times
    every frame. A camera's reader takes packets from `container` itself, and calls `decode`.
    """

    def __init__(self, container: av.container.InputContainer, path: Path | None) -> None:
        self.container = container
        self._path = path
        if container.format.name in _TEXT_FORMATS:
            raise self._not_a_video("it is text, and not a video")
        cover = av.stream.Disposition.attached_pic
        moving = [stream for stream in container.streams.video if not stream.disposition & cover]
        if not moving:
            raise self._not_a_video("it has no video")
        decodable = [stream for stream in moving if stream.codec_context is not None]
        if not decodable:
            raise VideoError("FFmpeg has no decoder for it; convert it to H.264")
        self.stream = decodable[0]
        self.codec = self.stream.codec_context
        """The decoder. It outlives the container, so it can run while its source closes."""
        # The container's pixel shape wins over the codec's, which can change with the picture.
        declared = self.stream.sample_aspect_ratio
        self._declared_aspect = declared if declared != self.codec.sample_aspect_ratio else None
        self._demuxed_until = 0.0

    @property
    def has_still_format(self) -> bool:
        """Whether its format is a picture's. Some cameras send one such picture after another."""
        return self.container.format.name.endswith(_STILL_FORMATS)

    def decode(self, packet: av.Packet[Any]) -> list[Frame] | None:
        """The frames that a packet completes, or None if it is damaged."""
        try:
            decoded = self.codec.decode(packet)
        except av.FFmpegError:
            return None
        aspect = float(self._declared_aspect or self.codec.sample_aspect_ratio or 1)
        if not 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT:
            aspect = 1
        return [Frame(frame, aspect) for frame in decoded]

    def recorded_frames(self) -> Iterator[RecordedFrame]:
        """Every frame, in the order shown. After the last, raises if the recording is not whole."""
        timeline, count, decoded = self.timeline(), 0, 0
        frames = chain(self._in_display_order(), [(None, None)])
        for (stamp, frame), (following, _) in pairwise(frames):
            yield RecordedFrame(count, round(timeline.time_of(stamp, following), 6), frame)
            count += 1
            if frame is not None:
                decoded += 1
        if _is_cut_short(self._path) or self._ended_early():
            raise VideoError(f"it is cut short after {count} frames")
        if not decoded:
            raise self._not_a_video("none of its frames can be decoded")

    def timeline(self) -> Timeline:
        period = 1 / float(self.stream.guessed_rate or self.stream.average_rate or _USUAL_RATE)
        discontinuous: Any = av.format.Flags.ts_discont.value  # PyAV 17's stubs mistype it
        may_restart = self.container.format.flags & discontinuous
        start = self.container.start_time if self.container.streams.audio else None
        return Timeline(
            period,
            MAX_STEP_OF_BROADCASTS if may_restart else MAX_STEP,
            None if start is None else start / av.time_base,
        )

    def share_before(self, seconds: float) -> float:
        """How far into the recording this time is, from 0 to 1. 0 if its length is unknown."""
        return min(max(seconds / self._duration, 0), 1) if self._duration > 0 else 0

    def _not_a_video(self, cause: str) -> VideoError:
        return VideoError(cause if self._path else f"{cause}. {USE_THE_STREAM}")

    @property
    def _duration(self) -> float:
        """The length in seconds, as the container declares it."""
        return (self.container.duration or 0) / av.time_base

    def _in_display_order(self) -> Iterator[tuple[float | None, Frame | None]]:
        """Yields timestamps and frames in the order shown, with None for a lost frame."""
        lost: list[float] = []
        stamps, shown = DisplayStamps(), -math.inf
        for packet in self._packets():
            stamps.sent(packet)
            frames = self.decode(packet)
            if frames is None and packet.size:
                if packet.pts is None:
                    yield None, None
                else:
                    heapq.heappush(lost, float(packet.pts * packet.time_base))
            for frame in frames or ():
                stamp = stamps.of(frame.decoded)
                # Once the clock has restarted, no frame of the old one will follow.
                while lost and (stamp is None or stamp < shown or lost[0] < stamp):
                    yield heapq.heappop(lost), None
                shown = shown if stamp is None else stamp
                yield stamp, frame
        for stamp in sorted(lost):
            yield stamp, None

    def _packets(self) -> Iterator[av.Packet[Any]]:
        """Yields the picture's packets, and notes how far any stream, even sound, has reached."""
        for packet in self.container.demux():
            if packet.pts is not None:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._demuxed_until = max(self._demuxed_until, end)
            if packet.stream is not None and packet.stream.index == self.stream.index:
                yield packet

    def _ended_early(self) -> bool:
        """Whether a download ended before its declared duration. Its size cannot be checked."""
        return self._path is None and self._demuxed_until < self._duration - _DURATION_SLACK


def _is_cut_short(path: Path | None) -> bool:
    if path is None:
        return False
    try:
        with path.open("rb") as file:
            return is_cut_short(file)
    except OSError:
        return False
