import io
import threading
from concurrent.futures import Future
from contextlib import closing

import pytest
from PIL import Image

from boxcar.core.cores import usable_cores
from boxcar.core.manifest import Limits, Manifest
from boxcar.ingress.lanes import HUGE, LARGE, QUICK, lane_of
from boxcar.steps.first_step import FirstStep, ImageRequest
from boxcar.steps.preprocess import Preprocessor
from boxcar.vision.cost import Cost
from boxcar.vision.decode import open_image

from tests.support.scenes import encoded


@pytest.mark.parametrize(
    ("kind", "size", "cost", "lane"),
    [
        ("JPEG", (1920, 1080), Cost.SMALL, QUICK),
        ("PNG", (640, 480), Cost.SMALL, QUICK),
        ("PNG", (1920, 1080), Cost.MEDIUM, QUICK),
        ("JPEG", (2000, 1200), Cost.LARGE, LARGE),
        ("JPEG", (6000, 6000), Cost.LARGE, LARGE),
        ("PNG", (6000, 6000), Cost.HUGE, HUGE),
        ("JPEG", (9248, 6936), Cost.LARGE, LARGE),
        ("JPEG", (9000, 8000), Cost.HUGE, HUGE),
    ],
)
def test_the_step_and_the_ingress_agree_on_an_images_cost(kind, size, cost, lane):
    image = encoded(Image.new("L", size), kind)
    assert (open_image(image, Limits()).cost, lane_of(image)) == (cost, lane)


def test_a_progressive_jpeg_gets_its_own_process_sooner_as_it_is_held_whole():
    Image.new("L", (6000, 6000)).save(file := io.BytesIO(), "JPEG", progressive=True)
    assert open_image(file.getvalue(), Limits()).cost is Cost.HUGE


def test_large_images_hold_up_no_cheaper_one_without_the_ingress(tiny_repository, monkeypatch):
    may_finish, finish = threading.Event(), Preprocessor.finish

    def held_if_large(self, image, region):
        if image.cost is Cost.LARGE:
            may_finish.wait()
        return finish(self, image, region)

    def send(size):
        return step(lambda: ImageRequest(encoded(Image.new("L", size), "PNG"), (), 0))

    monkeypatch.setattr(Preprocessor, "finish", held_if_large)
    folder = tiny_repository / "detect_preprocess" / "1"
    with closing(FirstStep(folder, Manifest.read(folder), "detect")) as step:
        try:
            large = [send((2000, 2000)) for _ in range(usable_cores() + 1)]
            assert not isinstance(send((640, 480)), Future)
            assert "pixels" in send((1920, 1080)).result(30)
            assert not any(each.done() for each in large)
        finally:
            may_finish.set()
    assert all("pixels" in each.result() for each in large)
