"""How long a stream stalls when a crowd enters and each person needs an embedding.

PEOPLE is a COCO detector, and EMBEDDING a model for people that takes ImageNet's mean and std.
The crowd is a mosaic of the IMAGES with the most people, played as five frames of 1080p.
"""

from __future__ import annotations

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import av
import click
import cv2
import numpy as np

import boxcar
from benchmarks.fixtures.cameras import Redis
from benchmarks.fixtures.harness import Served, jpegs_in, spread
from benchmarks.fixtures.recordings import replay, streaming
from benchmarks.fixtures.traffic import wait_for
from boxcar.core.arrays import Array

_FRAMES, _TILE = 5, (960, 540)
_EVERYWHERE = {"all": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


def _mosaic(client: boxcar.Client, images: list[bytes]) -> Array:
    crowded = sorted(images, key=lambda image: -len(client.detect(image)))[:4]
    decoded = (cv2.imdecode(np.frombuffer(each, np.uint8), cv2.IMREAD_COLOR) for each in crowded)
    tiles = [cv2.resize(np.asarray(each), _TILE) for each in decoded]
    return np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])


def _write_clip(file: Path, bgr: Array) -> None:
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "18"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = bgr.shape[1::-1]
        for _ in range(_FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(bgr, format="bgr24")))
        container.mux(stream.encode(None))


@click.command(help=__doc__)
@click.argument("people", type=_PATH)
@click.argument("embedding", type=_PATH)
@click.option("--images", required=True, type=_PATH)
@click.option("--confidence", default=0.25, show_default=True, help="It sets the crowd's size.")
@click.option("--rounds", default=9, show_default=True)
def main(people: Path, embedding: Path, images: Path, confidence: float, rounds: int) -> None:
    then = {"vector": {"model": str(embedding), "task": "embed", "resize": "stretch"}}
    top = {"model": str(people), "classes": "person", "confidence": confidence, "then": then}
    with tempfile.TemporaryDirectory() as scratch, Redis() as store:
        file, clip = Path(scratch, "p.yaml"), Path(scratch, "crowd.mp4")
        file.write_text(json.dumps(top))
        root = boxcar.build(file, Path(scratch, "models"))
        with Served("--repository", root) as served, boxcar.Client(served.url) as client:
            crowd = _mosaic(client, jpegs_in(images))
        _write_clip(clip, crowd)
        photo = cv2.imencode(".jpg", crowd)[1].tobytes()
        stream = {"source": str(clip), "zones": _EVERYWHERE}
        with streaming(root, [stream], store) as served, boxcar.Client(served.url) as client:

            def played(count: int) -> bool:  # each play ends with the event that closes its visits
                with store.client() as connection:
                    return bool(connection.xlen("boxcar:0") >= count * (_FRAMES + 1))

            photos, plays, stalls = [], [], []
            wait_for(lambda: played(1))
            for number in range(2, rounds + 2):
                started = time.perf_counter()
                found = client.detect(photo)
                photos.append(time.perf_counter() - started)
                replay(served, "0")
                wait_for(partial(played, number))
                own = store.timed_events("0")[-_FRAMES - 1 : -1]
                plays.append(own[-1].arrived - own[0].captured)
                stalls.append(float(np.diff([own[0].captured, *(e.arrived for e in own)]).max()))
    click.echo(f"The photo of {len(found)} people takes {spread(photos)} s.")
    for title, seconds in (("All five frames take", plays), ("The longest wait is", stalls)):
        ratios = np.divide(seconds, photos).tolist()
        click.echo(f"{title} {spread(seconds)} s, or {spread(ratios)} times the photo.")


if __name__ == "__main__":
    main()
