"""Pictures of coloured squares, and what the tiny models find in them."""

import io

import numpy as np
from PIL import Image

NAMES = ("red", "green", "blue")

# How a picture is stored, for each EXIF orientation to turn it upright again.
T = Image.Transpose
STORED = {2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM, 5: T.TRANSPOSE}
STORED |= {6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270}

# On a 256×256 picture. Its grey background scores nothing.
SQUARES = [("red", 229.5, (64, 0, 128, 64)), ("blue", 178.5, (128, 128, 192, 192))]
EXPECTED = [(name, level / 255, box) for name, level, box in SQUARES]


def scene(width=256, height=256, squares=SQUARES):
    image = Image.new("RGB", (width, height), (90, 90, 90))
    for name, level, box in squares:
        image.paste(tuple(round(level) * (name == each) for each in NAMES), box)
    return image


def encoded(image, file_format="PNG", **options):
    buffer = io.BytesIO()
    if file_format == "HEIF":
        import pillow_heif

        pillow_heif.from_pillow(image).save(buffer, chroma=444, **options)
    else:
        image.save(buffer, file_format, **options)
    return buffer.getvalue()


def assert_finds(detections, expected=EXPECTED, pixels=0.01, score=0.01):
    assert list(detections.labels) == [name for name, _, _ in expected]
    np.testing.assert_allclose(detections.scores, [s for _, s, _ in expected], atol=score)
    boxes = np.reshape([box for _, _, box in expected], (-1, 4))
    np.testing.assert_allclose(detections.boxes, boxes, atol=pixels)


def write_calibration(folder):
    folder.mkdir(exist_ok=True)
    for number in range(20):
        left, top = number % 4 * 64, number // 4 % 4 * 64
        squares = [(NAMES[number % 3], 255 - number, (left, top, left + 64, top + 64))]
        scene(squares=squares).save(folder / f"{number}.png")
    return folder


def oriented(image, orientation, file_format, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = image.transpose(STORED[orientation]) if orientation > 1 else image
    return encoded(stored, file_format, exif=exif.tobytes(), **options)


IMAGE = encoded(scene())
