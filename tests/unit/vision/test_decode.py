import base64
import json
import struct
import zlib
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from PIL import Image

from boxcar import RequestError
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.images import as_payload, as_rgb
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.resize import fit

from tests.support.project import replaced
from tests.support.scenes import encoded, oriented, scene

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8))


def pixels(data):
    return decode(data, Limits()).pixels


def png_chunk(kind, content, checksum=None):
    checksum = zlib.crc32(kind + content) if checksum is None else checksum
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


def test_every_reference_file(shared):
    folder = shared / "data/formats"
    wrong = []
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        picture = pixels((folder / name).read_bytes())
        assert picture.shape[:2] == (expected["height"], expected["width"]), name
        y, x = expected["height"] // 2, expected["width"] // 2
        parts = (picture[:y, :x], picture[:y, x:], picture[y:, :x], picture[y:, x:])
        error = np.abs([part.mean(axis=(0, 1)) for part in parts] - np.array(expected["quadrants"]))
        if error.max() > (12 if "cmyk" in name else 4):
            wrong.append(name)
    assert wrong == []


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_orientations(file_format, orientation):
    upright = scene(256, 200)
    found = pixels(oriented(upright, orientation, file_format))
    assert np.abs(found - np.asarray(upright, int)).mean() < 1.5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_reduced_decoding_keeps_boxes_in_place(orientation):
    box = (1500, 400, 2300, 1300)
    data = oriented(scene(2401, 1803, [("red", 255, box)]), orientation, "JPEG", subsampling=0)
    resize = Resize("stretch", 300, 225)
    picture = decode(data, Limits(), resize)
    assert (picture.reduction, picture.width, picture.height) == (8, 2401, 1803)
    canvas, geometry = fit(picture, resize)
    redness = (canvas[..., 0] - 90.0).clip(0)
    y, x = ((axis * redness).sum() / redness.sum() + 0.5 for axis in np.indices(redness.shape))
    assert geometry.to_image(x, y, x, y)[:2] == pytest.approx((1900, 850), abs=1.5)


def test_a_small_jpeg_is_decoded_in_full():
    data = encoded(scene(1280, 720), "JPEG")
    assert decode(data, Limits(), Resize("letterbox", 320, 320)).reduction == 1


@pytest.mark.parametrize(
    "wrap",
    [
        base64.b64encode,
        base64.encodebytes,
        lambda data: base64.encodebytes(data).replace(b"\n", b"\r\n"),
        lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
        lambda data: b" data:image/gif;base64," + base64.b64encode(data),
        lambda data: b"data:image/png;base64," + quote(base64.b64encode(data)).encode(),
        lambda data: b"data:image/png," + quote(data).encode(),
    ],
)
def test_text_forms(wrap):
    assert np.array_equal(pixels(wrap(encoded(NOISE))), NOISE)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "empty"),
        (b"data:image/png;base64,", "empty"),
        (b"https://example.com/a.jpg", "a URL"),
        (b"/home/me/photo.jpg", "file path"),
        (b"C:\\My photos\\IMG 1.HEIC", "file path"),
        (b"/home/me/photo", "file path"),
        (b"just some words", "not an image"),
        (bytes(range(256)), "not an image"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\0\0\x18ftypmp42", "video"),
        (b"--boundary\r\nContent-Disposition: form-data", "multipart"),
        (str(base64.b64encode(encoded(NOISE))).encode(), "Python bytes"),
        (base64.b64encode(encoded(NOISE)) + b"!?", "base64 is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_was_sent(data, said):
    with pytest.raises(RequestError, match=said):
        pixels(data)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
@pytest.mark.parametrize(
    "file_format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF"]
)
def test_truncated_files(file_format, share):
    data = encoded(NOISE, file_format)
    with pytest.raises(RequestError, match="truncated"):
        pixels(data[: int(len(data) * share)])


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(5000)], ids=["cut", "closed", "zeros"])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"restart_marker_rows": 1}),
        ("RGB", {"progressive": True}),
    ],
)
def test_never_a_half_grey_jpeg(mode, options, ending):
    data = encoded(NOISE.convert(mode), "JPEG", **options)
    cut = 500 if options.get("progressive") else len(data) // 2
    ends_as_a_whole_file = options.get("progressive") and ending == b"\xff\xd9"
    with pytest.raises(RequestError, match="damaged" if ends_as_a_whole_file else "truncated"):
        pixels(data[:cut] + ending)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_picture_that_is_grey_is_not_truncated(options):
    assert (pixels(encoded(Image.new("RGB", (99, 70), (128,) * 3), "JPEG", **options)) == 128).all()


@pytest.mark.parametrize("marker", [b"\xff\xd9", b"\xff\xd3", b"\xff\xfe"])
def test_a_stray_marker_halfway(marker):
    data = encoded(NOISE, "JPEG")
    with pytest.raises(RequestError, match="damaged"):
        pixels(data[:5000] + marker + data[5000:])


def test_whole_jpegs_with_odd_endings():
    data = encoded(NOISE, "JPEG")
    for odd in (data[:-2], data + b"a phone's trailer"):
        assert np.array_equal(pixels(odd), pixels(data))


def test_broken_metadata_in_a_jpeg():
    jpeg, exif = encoded(NOISE, "JPEG"), b"Exif\0\0MM\0*\xff\xff\xff\xff"
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    assert np.array_equal(pixels(jpeg[:2] + segment + jpeg[2:]), pixels(jpeg))


def test_broken_metadata_in_a_png():
    png = encoded(NOISE)
    chunks = [
        png_chunk(b"tEXt", b"a\0b", 0),
        png_chunk(b"iCCP", b"x\0\x09"),
        png_chunk(b"eXIf", b"II"),
    ]
    assert np.array_equal(pixels(png[:33] + b"".join(chunks) + png[33:]), NOISE)


@pytest.mark.parametrize("file_format", ["WEBP", "AVIF"])
def test_exif_that_points_past_its_end(file_format):
    exif = Image.Exif()
    exif[0x010E] = "a description"
    data = encoded(NOISE, file_format, exif=exif.tobytes())
    broken = replaced(data, b"MM\0*\0\0\0\x08", b"MM\0*\xff\0\0\x08")
    assert pixels(broken).shape == (120, 160, 3)


def test_limits_are_read_from_the_header():
    lift_pillow_limit()
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 30_000, 30_000, 1, 0, 0, 0, 0))
    with pytest.raises(RequestError, match=r"30000x30000.*128 megapixels"):
        pixels(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b"not decoded"))
    for data in (encoded(NOISE, "JPEG"), as_payload(NOISE)):
        with pytest.raises(RequestError, match="too many pixels"):
            decode(data, Limits(max_pixels=100))
    for data in (encoded(NOISE), base64.b64encode(encoded(NOISE))):
        with pytest.raises(RequestError, match="too large"):
            decode(data, Limits(max_image_bytes=1000))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 159])
def test_arrays_travel_losslessly(width):
    array = np.asarray(NOISE)[::2, :width]
    assert np.array_equal(pixels(as_payload(array)), array)
    assert np.array_equal(pixels(as_payload(array[..., ::-1], "bgr")), array)
    assert np.array_equal(pixels(as_payload(array[..., 0]))[..., 2], array[..., 0])


def tiff_of(samples):
    return cv2.imencode(".tiff", samples)[1].tobytes()


def jpeg_marked(marker, bits):
    data = encoded(NOISE, "JPEG")
    at = data.index(b"\xff\xc0")
    return data[:at] + bytes([0xFF, marker, *data[at + 2 : at + 4], bits]) + data[at + 5 :]


def with_damage(file_format, at):
    data = encoded(NOISE, file_format)
    return data[:at] + b"\xff" * 12 + data[at + 12 :]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (tiff_of(np.zeros((9, 9, 3), np.float32)), "whole, but cannot be decoded"),
        (tiff_of(np.zeros((9, 9), np.float64)), "whole, but cannot be decoded"),
        (with_damage("PNG", 41), "whole, but cannot be decoded"),
        (with_damage("WEBP", 20), "whole, but cannot be decoded"),
        (with_damage("BMP", 26), "whole, but cannot be decoded"),
        (jpeg_marked(0xC1, 12), "12-bit"),
        (jpeg_marked(0xC3, 8), "lossless"),
        (encoded(NOISE, "JPEG2000"), "JPEG 2000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_whole_file_is_never_called_truncated(data, said):
    with pytest.raises(RequestError, match=said) as refusal:
        pixels(data)
    assert "truncated" not in str(refusal.value)


GREY = np.asarray(NOISE.convert("L"), np.float32)


@pytest.mark.parametrize(
    ("samples", "suffix"),
    [
        ((7000 + 4 * GREY).astype(np.uint16), ".png"),
        ((16 * GREY).astype(np.uint16), ".tiff"),
        (290 + GREY / 14, ".tiff"),
        (GREY / 8 - 20, ".tiff"),
        (np.dstack([16 * GREY] * 3).astype(np.uint16), ".png"),
        (np.dstack([16 * GREY] * 3).astype(np.uint16), ".tiff"),
    ],
    ids=["counts", "12 bits", "kelvin", "celsius", "12-bit colour png", "12-bit colour tiff"],
)
def test_a_deep_picture_does_not_come_out_flat(samples, suffix):
    samples = samples.copy()
    samples[0, 0] = 0  # a dead pixel
    seen = as_rgb(cv2.imencode(suffix, samples)[1].tobytes())[..., 1]
    assert np.ptp(seen) == 255
    assert np.corrcoef(seen.ravel(), GREY.ravel())[0, 1] > 0.995


def test_a_deep_picture_that_uses_its_range_is_only_scaled():
    assert np.array_equal(as_rgb(tiff_of((257 * GREY).astype(np.uint16)))[..., 0], GREY)
