"""The options `region` and `min_size`."""

import numpy as np
import pytest

import boxcar
from boxcar.client.tiles import for_tiles, tiles_of
from boxcar.core.geometry import Bounds, Resize
from boxcar.core.manifest import Limits
from boxcar.core.options import OptionReader, Options
from boxcar.vision.decode import open_image
from boxcar.vision.resize import fit

from tests.support import tiny_tasks
from tests.support.in_process import detect
from tests.support.project import CPU
from tests.support.scenes import EXPECTED, assert_finds, encoded, oriented, scene

REGION = "0.5,0.25,0.75,0.75"
MOVED = [(name, score, np.add(box, (512, 128) * 2)) for name, score, box in EXPECTED]


def wide():
    """The usual scene fills REGION, and another lies outside it."""
    whole = scene(1024, 512)
    whole.paste(scene(), (512, 128))
    return whole


@pytest.mark.parametrize("write", [tiny_tasks.segment, tiny_tasks.pose, tiny_tasks.obb])
def test_a_region_is_detected_at_full_size_and_answered_in_the_whole(tmp_path, write):
    root = boxcar.build(write(tmp_path / "m.onnx"), tmp_path / "r", **CPU)
    found = detect(root, encoded(wide()), region=REGION)
    assert found.size == (1024, 512)
    if write is tiny_tasks.obb:
        alone = detect(root, encoded(scene()))
        np.testing.assert_allclose(found.corners, np.add(alone.corners, (512, 128)), atol=0.01)
    else:
        tiny_tasks.assert_finds_shapes(found, MOVED)


def test_a_default_region_can_be_lifted(tiny_model, tmp_path):
    root = boxcar.build(tiny_model, tmp_path, region=[0.5, 0.5, 1, 1], **CPU)
    assert set(detect(root, encoded(scene())).labels) == {"blue"}
    assert_finds(detect(root, encoded(scene()), region="0,0,1,1"))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_large_jpeg_is_reduced_only_as_far_as_its_region_allows(orientation):
    image = oriented(wide().resize((2052, 1026), 0), orientation, "JPEG", quality=98)
    resize, region = Resize("stretch", 128, 128), (0.5, 0.25, 0.75, 0.75)
    picture = open_image(image, Limits(), resize, region=region).decode()
    pixels, geometry = fit(picture, resize, region)
    rows, columns = np.nonzero(pixels[..., 2].astype(int) - pixels[..., 0] > 90)
    box = geometry.to_image(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert picture.reduction == 4
    np.testing.assert_allclose(box, MOVED[1][2] * 2052 / 1024, atol=4.1)


def test_min_size_goes_before_max_detections(tiny_repository):
    image = encoded(
        scene(256, 240, [("red", 255, (64, 184, 128, 240)), ("blue", 170, (0, 56, 64, 120))])
    )
    assert detect(tiny_repository, image).labels.tolist() == ["red", "blue"]
    assert detect(tiny_repository, image, min_size=60, max_detections=1).labels.tolist() == ["blue"]


@pytest.mark.parametrize(
    "option",
    [{"region": "0,0,640,480"}, {"region": "0.5,0,0.5,1"}, {"region": "0,1"}, {"min_size": 0.1}],
)
def test_bad_values_are_refused(option):
    with pytest.raises(boxcar.RequestError, match=f"^{next(iter(option))} "):
        OptionReader(["a"]).read(option, Options())


def test_tiles_cover_the_region_and_are_each_used_whole():
    region = (0.5, 0, 1, 0.5)
    assert tiles_of(400, 200, 128, region) == [Bounds(200, 0, 328, 100), Bounds(272, 0, 400, 100)]
    assert for_tiles({"Region": "x", "iou": 1}, Options(region=region)) == {
        "iou": 1,
        "region": "0,0,1,1",
    }
