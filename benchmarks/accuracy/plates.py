"""How many number plates a pipeline reads: in photos, inside cars in mosaics, and in a stream.

MODELS holds plate_detector.onnx, text_reader.onnx and plate_colour.onnx. SCENES holds images/ and
truth.json, which has each photo's plate. CARS is a COCO detector.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import boxcar
from benchmarks.fixtures.cameras import Redis
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.plates import mosaics, pass_of, plain, write_clip, write_pipeline
from benchmarks.fixtures.recordings import statuses, streaming
from benchmarks.fixtures.traffic import wait_for
from boxcar.vision.video.reader import open_video

_GATE = {"gate": {"points": [[0, 0.75], [1, 0.75]]}}
_Texts = dict[int, list[str]]


def texts_of(found: boxcar.Detections) -> set[str]:
    return set(map(plain, found.attributes["text"].values))


def read_directly(client: boxcar.Client, truth: Mapping[Path, str]) -> int:
    return sum(plain(text) in texts_of(client.detect(file)) for file, text in truth.items())


def read_in_mosaics(client: boxcar.Client, truth: Mapping[Path, str]) -> int:
    answers = ((texts_of(client.detect(image)), nine) for image, nine in mosaics(list(truth)))
    return sum(plain(truth[file]) in texts for texts, nine in answers for file in nine)


class Gate(NamedTuple):
    """How many of the plates that pass are read rightly, by each way of choosing a text."""

    tracked: int
    surest_frame: int
    largest_frame: int
    readings: float
    """The crops that the reader ran, with those of the server's own checks."""
    tracks: int


def at_a_gate(repository: Path, truth: Mapping[Path, str], folder: Path, seed: int = 0) -> Gate:
    """Plays a clip of these scenes as a stream, and also has every one of its frames read."""
    with Served("--repository", repository) as served, boxcar.Client(served.url) as client:
        plates = {file: client.detect(file).boxes for file in truth}
        scenes = [(file, boxes[0].tolist()) for file, boxes in plates.items() if len(boxes)]
        clip = write_clip(folder / "gate.mp4", scenes, seed)
        surest, largest = _best_frames(client, clip)
    settings = {"source": str(clip), "lines": _GATE}
    with Redis() as store, streaming(repository, [settings], store) as served:
        wait_for(
            lambda: all(s["state"] == "finished" and not s["pending"] for s in statuses(served)),
            600,
        )
        frames = [each.event for each in store.timed_events("0")]
        readings = served.metric("boxcar_crops_total", 'stage="text"')
    tracks = {found["track_id"] for frame in frames for found in frame["detections"]}

    def right(texts: _Texts) -> int:
        return sum(
            plain(truth[file]) in map(plain, texts.get(n, ())) for n, (file, _) in enumerate(scenes)
        )

    return Gate(right(_at_crossings(frames)), right(surest), right(largest), readings, len(tracks))


def _at_crossings(frames: Sequence[dict[str, Any]]) -> _Texts:
    texts: _Texts = {}
    for frame in frames:
        for event in frame["events"]:
            text = event.get("attributes", {}).get("text", {}).get("value", "")
            texts.setdefault(pass_of(frame["frame"]), []).append(text)
    return texts


def _best_frames(client: boxcar.Client, clip: Path) -> tuple[_Texts, _Texts]:
    """For each scene, the text that the reader is surest of, and that of the largest plate."""
    readings: dict[int, list[tuple[float, float, str]]] = {}
    with open_video(str(clip)) as video:
        pictures = (each.frame.pixels() for each in video.recorded_frames() if each.frame)
        for number, found in enumerate(client.detect_many(pictures, concurrency=4)):
            assert isinstance(found, boxcar.Detections)
            if len(found):
                texts, scores = found.attributes["text"]
                area = float(np.prod(found.boxes[0, 2:] - found.boxes[0, :2]))
                assert scores is not None
                readings.setdefault(pass_of(number), []).append((scores[0], area, texts[0]))
    return (
        {scene: [max(own)[2]] for scene, own in readings.items()},
        {scene: [max(own, key=lambda each: each[1])[2]] for scene, own in readings.items()},
    )


_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("models", type=_PATH)
@click.argument("scenes", type=_PATH)
@click.argument("cars", type=_PATH)
@click.option("--seed", default=0, show_default=True, help="For the clip's blur and noise.")
def main(models: Path, scenes: Path, cars: Path, seed: int) -> None:
    named = json.loads((scenes / "truth.json").read_bytes())
    truth = {scenes / "images" / name: text for name, text in named.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        direct = boxcar.build(write_pipeline(folder / "a.yaml", models), folder / "direct")
        nested = boxcar.build(write_pipeline(folder / "b.yaml", models, cars), folder / "nested")
        for title, root, read in (
            ("directly", direct, read_directly),
            ("by way of cars", nested, read_directly),
            ("by way of cars, in mosaics", nested, read_in_mosaics),
        ):
            with Served("--repository", root) as served, boxcar.Client(served.url) as client:
                click.echo(f"Read {title}: {read(client, truth)} of {len(truth)}")
        click.echo(at_a_gate(direct, truth, folder, seed))


if __name__ == "__main__":
    main()
