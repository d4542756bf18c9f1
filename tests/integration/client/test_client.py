import asyncio
import io
import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from benchmarks.fixtures.traffic import wait_for
from PIL import Image

import boxcar
from boxcar.client.statistics import totals_of

from tests.support.scenes import EXPECTED, IMAGE, assert_finds, encoded, oriented, scene


@pytest.fixture(params=["url", "grpc_url"])
def url(request, server):
    return getattr(server, request.param)


def test_every_form_of_image(url, photo):
    array = np.asarray(scene())
    sideways = Image.open(io.BytesIO(oriented(scene(), 6, "PNG")))
    with boxcar.Client(url) as client:
        for image in (
            photo,
            str(photo),
            IMAGE,
            bytearray(IMAGE),
            array,
            scene().convert("RGBA"),
            sideways,
        ):
            assert_finds(client.detect(image))
        assert_finds(client.detect(array[..., ::-1], channel_order="bgr"))
        assert_finds(
            client.detect(IMAGE, classes=["blue"], class_confidence={2: 0.1}), EXPECTED[1:]
        )
        assert client.detect(IMAGE, confidence=1).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("image", "said"),
    [
        (b"x", "^The data"),
        ("nowhere.jpg", "No such file"),
        (np.zeros((2, 2)), "uint8"),
        (3, "not int"),
    ],
)
def test_a_bad_image_is_a_request_error(image, said, url):
    with boxcar.Client(url) as client, pytest.raises(boxcar.RequestError, match=said):
        client.detect(image)


def test_an_unknown_model_is_a_server_error(url):
    with pytest.raises(boxcar.ServerError, match="unknown model"):
        boxcar.Client(url, "nothing").detect(IMAGE)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_silent_server_times_out(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(boxcar.RequestTimeoutError):
            boxcar.Client(url, timeout=0.2).detect(IMAGE)


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_no_server_is_unavailable(scheme):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(boxcar.UnavailableError, match="boxcar serve"):
            boxcar.Client(url, retry_for=0.1).detect(IMAGE)


def test_a_refusal_is_not_retried(server, client):
    before = totals_of(server.address, "detect_preprocess")
    with pytest.raises(boxcar.RequestError):
        client.detect(b"x")
    wait_for(lambda: totals_of(server.address, "detect_preprocess") != before)
    change = totals_of(server.address, "detect_preprocess") - before
    assert change.succeeded + change.failed == 1


def test_many_keep_their_order_and_survive_failures(url):
    images = [
        b"bad" if n % 5 == 0 else np.zeros((400 - 9 * n, n + 1, 3), np.uint8) for n in range(40)
    ]
    results = list(boxcar.Client(url).detect_many(images, concurrency=7))
    widths = [None if isinstance(each, boxcar.RequestError) else each.size[0] for each in results]
    assert widths == [None if n % 5 == 0 else n + 1 for n in range(40)]


def test_many_takes_only_what_it_can_send(client):
    taken = itertools.count()
    results = client.detect_many((IMAGE for _ in taken), concurrency=4)
    assert len(list(itertools.islice(results, 10))) == 10
    assert next(taken) <= 14
    with pytest.raises(boxcar.UsageError, match="For one, call detect"):
        client.detect_many("photo.jpg")


def test_a_buffer_that_is_reused(client):
    def frames():
        buffer = np.zeros((256, 256, 3), np.uint8)
        for number in range(12):
            buffer[:] = np.asarray(scene()) * (number % 2)
            yield buffer

    assert [len(found) for found in client.detect_many(frames())] == [0, 2] * 6


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(12) as pool:
        sizes = pool.map(lambda n: client.detect(scene(n, 9)).size, range(1, 100))
        assert list(sizes) == [(n, 9) for n in range(1, 100)]


def test_inside_a_running_loop_as_in_a_notebook(url):
    async def cell():
        async def images():
            yield IMAGE
            yield b""

        assert_finds(boxcar.Client(url).detect(IMAGE))
        async with boxcar.AsyncClient(url) as client:
            assert_finds(await client.detect(scene()))
            found, failure = [each async for each in client.detect_many(images())]
        assert_finds(found)
        assert isinstance(failure, boxcar.RequestError)

    asyncio.run(cell())


def test_closing_ends_its_thread(server):
    before = set(threading.enumerate())
    with boxcar.Client(server.url) as client:
        client.detect(IMAGE)
    assert set(threading.enumerate()) <= before


def test_detections(client):
    found = client.detect(IMAGE)
    assert_finds(found[found.labels == "blue"], EXPECTED[1:])
    assert_finds(found[0], EXPECTED[:1])
    assert found.to_dict()["detections"][0] == {
        "label": "red",
        "class_id": 0,
        "score": pytest.approx(230 / 255, abs=1e-4),
        "box": [64, 0, 128, 64],
    }
    (row,) = found.to_coco(7, {"blue": 11})
    assert (row["image_id"], row["category_id"], row["bbox"]) == (7, 11, [128, 128, 64, 64])
    converted = found.to_supervision()
    assert (converted.xyxy.tolist(), list(converted["class_name"])) == (
        found.boxes.tolist(),
        ["red", "blue"],
    )
    assert len(found[[]].to_supervision()) == 0


def test_drawing(client):
    found, array = client.detect(IMAGE), np.array(scene())
    drawn = found.draw(array)
    changed = (drawn != array).any(axis=2)
    assert (
        changed[192, 128:192].all()
        and not changed[140:185, 135:185].any()
        and not changed[200:].any()
    )
    assert np.array_equal(found.draw(array[..., ::-1], "bgr"), drawn[..., ::-1])
    assert found.draw(scene(1, 1)).shape == (1, 1, 3)


def test_letters_beyond_ascii_are_drawn_as_themselves(client, program):
    program("fc-match")
    found = client.detect(IMAGE)[1]
    drawings = set()
    for label in ("кот", "дом"):
        found.labels[0] = label
        drawings.add(found.draw(IMAGE).tobytes())
    assert len(drawings) == 2


def test_results_come_while_an_async_source_waits(server):
    async def main():
        answered = asyncio.Event()

        async def camera():
            for _ in range(3):
                yield encoded(scene())
                await answered.wait()
                answered.clear()

        counts = []
        async with boxcar.AsyncClient(server.url) as client:
            async for found in client.detect_many(camera()):
                counts.append(len(found))
                answered.set()
        return counts

    assert asyncio.run(asyncio.wait_for(main(), 20)) == [2, 2, 2]


def test_results_come_before_the_error_of_their_source(server):
    def failing():
        yield encoded(scene())
        raise LookupError

    async def main(counts):
        async with boxcar.AsyncClient(server.url) as client:
            async for found in client.detect_many(failing()):
                counts.append(len(found))

    with pytest.raises(LookupError):
        asyncio.run(main(counts := []))
    assert counts == [2]
