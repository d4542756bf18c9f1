"""Small videos of the usual scene, in the shapes that users' files come in."""

from fractions import Fraction

import av
import numpy as np

from tests.support.scenes import scene

CODECS = {".avi": "mpeg4", ".wmv": "wmv2", ".mpg": "mpeg2video"}


def encode(path, frames=10, picture=None, options=None, prepare=None, container_options=None):
    """`prepare` gets the container and the stream, to set their tags before any frame."""
    pixels = np.asarray(scene() if picture is None else picture)
    formats = {".mts": "mpegts", ".cam": "matroska"}
    suffix = path.suffix.lower()
    with av.open(str(path), "w", formats.get(suffix), container_options) as container:
        stream = container.add_stream(CODECS.get(suffix, "libx264"), 10, options or {})
        stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
        stream.codec_context.bit_rate = 2_000_000
        if prepare:
            prepare(container, stream)
        for number in range(frames):
            noise = np.random.default_rng(number).integers(0, 9, pixels.shape, np.uint8)
            frame = av.VideoFrame.from_ndarray(np.maximum(pixels, noise), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def with_latin1_title(path):
    encode(path, prepare=lambda container, _: container.metadata.update(title="cafX society"))
    content = path.read_bytes()
    assert b"cafX" in content
    path.write_bytes(content.replace(b"cafX", "café".encode("latin-1")))
    return path


def anamorphic(path):
    def mark(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    return encode(path, picture=scene().resize((128, 256), 0), prepare=mark)


def with_a_zeroed_frame(path, number, **options):
    encode(path, **options)
    with av.open(str(path)) as container:
        packets = sorted((p.pts, p.pos, p.size) for p in container.demux(video=0) if p.size)
    _, position, size = packets[number]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(bytes(size))
    return path


def cut_short(path, share=0.6):
    index_first = {"movflags": "faststart"} if path.suffix == ".mp4" else None
    content = encode(path, 30, options={"g": "1"}, container_options=index_first).read_bytes()
    path.write_bytes(content[: int(len(content) * share) | 1])
    return path
