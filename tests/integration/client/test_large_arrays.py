"""Large arrays are resized before they are sent, and give the answer of the whole image."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import boxcar
from boxcar.client.description import Description
from boxcar.client.transport import Transport
from boxcar.core.geometry import Resize
from boxcar.vision.images import as_payload

from tests.support.scenes import scene

WIDTH, HEIGHT = 1403, 1051


@pytest.fixture(scope="module")
def pixels():
    noise = np.random.default_rng(0).integers(0, 25, (HEIGHT, WIDTH, 3), np.uint8)
    return np.asarray(scene().resize((WIDTH, HEIGHT))) + noise


@pytest.fixture
def sent(monkeypatch):
    """The size of each payload."""
    sizes, infer = [], Transport.infer

    def noting(self, model, payload, parameters):
        sizes.append(len(payload))
        return infer(self, model, payload, parameters)

    monkeypatch.setattr(Transport, "infer", noting)
    return sizes


@pytest.mark.parametrize("url", ["url", "grpc_url"])
def test_each_form_gives_the_whole_images_answer_from_few_bytes(server, url, pixels, sent):
    bgr = pixels[..., ::-1].copy()
    forms = [(pixels, "rgb"), (bgr, "bgr"), (bgr[..., ::-1], "rgb"), (pixels[..., ::-1], "bgr")]
    with boxcar.Client(getattr(server, url)) as client:
        whole = client.detect(as_payload(pixels), min_size=100)
        assert len(whole) and whole.size == (WIDTH, HEIGHT)
        for image, order in [*forms, (Image.fromarray(pixels), "bgr")]:
            found = client.detect(image, channel_order=order, min_size=100)
            assert found.to_dict() == whole.to_dict()
    assert len(sent) == 6 and max(sent[1:]) < pixels.size / 10


def test_a_region_gets_the_whole_image(client, pixels, sent):
    found = client.detect(pixels, region=(0.2, 0, 0.6, 0.4))
    assert found.to_dict() == client.detect(as_payload(pixels), region="0.2,0,0.6,0.4").to_dict()
    assert min(sent) > pixels.size


def test_bad_input_is_refused_as_it_is_for_a_small_array(client, pixels):
    with pytest.raises(boxcar.RequestError, match="confidence must be"):
        client.detect(pixels, confidence=7)
    with pytest.raises(boxcar.RequestError, match="is uint8"):
        client.detect(pixels.astype(np.float32))
    with pytest.raises(boxcar.RequestError, match="channel_order"):
        client.detect(pixels, channel_order="grb")


def test_an_image_is_sent_again_whole_if_another_version_answers(client, pixels, sent, monkeypatch):
    whole, of_config = client.detect(as_payload(pixels)), Description.of_config
    older = {"version": 99, "resize": Resize("stretch", 8, 8)}
    monkeypatch.setattr(Description, "of_config", lambda each: replace(of_config(each), **older))
    assert client.detect(pixels).to_dict() == whole.to_dict()
    assert sent[1] < 1000 < pixels.size < sent[2]


def test_an_image_is_sent_whole_if_the_config_cannot_be_had(client, pixels, sent, monkeypatch):
    async def refused(self, model):
        raise boxcar.UnavailableError("502")

    monkeypatch.setattr(Transport, "config", refused)
    assert len(client.detect(pixels)) and sent[0] > pixels.size
