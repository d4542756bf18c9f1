"""A stream's frames when another version of the detector goes live."""

import asyncio
from dataclasses import replace

from boxcar.client.asynchronous import Description
from boxcar.core.geometry import Resize
from boxcar.streams.detecting import Answer
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import Overlay
from boxcar.streams.publisher import Publisher
from boxcar.streams.reporter import Outputs
from boxcar.streams.sources.source import Source
from boxcar.vision.images import as_rgb

from tests.support.stages import LABELS, detections, stream_of


class JustSwitched:
    """It still describes version 1, and version 2 answers."""

    def __init__(self):
        self.widths = []

    def describe(self, name):
        return "detect", Description(
            "any", {}, 0, LABELS, 1, None, resize=Resize("stretch", 64, 64)
        )

    async def detect(self, name, image, options):
        self.widths.append(as_rgb(image).shape[1])
        return Answer(detections([], (256, 256)), "detect", 2)


def test_a_frame_shrunk_for_the_old_version_is_sent_again_whole(video, tmp_path):
    async def play():
        clip = replace(stream_of(), source=Source("file", str(video), "clip"))
        overlay = Overlay.read(tmp_path / "o.json", {"yard": clip})
        streams = Streams(overlay, detectors, Outputs(Publisher([]), None, None))
        while streams.describe("yard")["status"]["published"] < 20:
            await asyncio.sleep(0.01)

    detectors = JustSwitched()
    asyncio.run(asyncio.wait_for(play(), 30))
    assert sorted(detectors.widths) == [64] * 20 + [256] * 20
