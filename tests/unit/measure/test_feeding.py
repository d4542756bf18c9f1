"""The tensors that the probe sends to any model."""

import io

import numpy as np
import pytest

from boxcar import BoxcarError
from boxcar.core.contract import TensorSpec
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.models import Model

from tests.support.scenes import encoded, scene

IMAGE = encoded(scene(200, 100, [("red", 255, (0, 0, 50, 50))]))


def model(datatype, *dims, more=(), **config):
    return Model("m", "", [TensorSpec("x", datatype, dims), *more], config)


def sent(feed, to):
    return feed.tensors(to)[0][0]


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


@pytest.mark.parametrize(
    ("datatype", "dims", "shape"),
    [
        ("BYTES", [-1], [1]),
        ("BYTES", [-1, 1], [1, 1]),
        ("UINT8", [-1], [len(IMAGE)]),
        ("UINT8", [-1, -1], [1, len(IMAGE)]),
    ],
)
def test_an_image_as_its_file(datatype, dims, shape):
    tensor = sent(Feed(IMAGE), model(datatype, *dims))
    assert tensor.shape == shape and tensor.content.endswith(IMAGE)


@pytest.mark.parametrize(
    ("datatype", "dims", "shape", "corner", "red"),
    [
        ("UINT8", [-1, -1, 3], [100, 200, 3], np.s_[0, 0], [255, 0, 0]),
        ("UINT8", [-1, 32, 64, 3], [1, 32, 64, 3], np.s_[0, 0, 0], [255, 0, 0]),
        ("FP32", [2, 3, 32, 64], [2, 3, 32, 64], np.s_[1, :, 0, 0], [1, 0, 0]),
        ("FP16", [-1, 3, -1, -1], [1, 3, 100, 200], np.s_[0, :, 0, 0], [1, 0, 0]),
        ("UINT8", [1, 1, 32, 64], [1, 1, 32, 64], np.s_[0, :, 0, 0], [76]),
    ],
)
def test_an_image_as_pixels(datatype, dims, shape, corner, red):
    tensor = sent(Feed(IMAGE), model(datatype, *dims))
    assert (tensor.shape, tensor.to_array()[corner].tolist()) == (shape, red)


def test_the_other_inputs_are_made_up_beside_an_image():
    sizes = TensorSpec("sizes", "INT64", (-1, 2))
    feed = Feed.of(None, shapes=["x:3,32,64"])
    tensors, made_up = Feed(IMAGE, shapes=feed.shapes).tensors(
        model("FP32", *[-1] * 4, more=[sizes])
    )
    assert ([each.shape for each in tensors], made_up) == ([[1, 3, 32, 64], [1, 2]], ["sizes"])


@pytest.mark.parametrize(
    ("datatype", "size"), [("BOOL", 1), ("INT64", 8), ("BF16", 2), ("BYTES", 5)]
)
def test_made_up_values_fill_the_shape(datatype, size):
    tensor = sent(Feed(), model(datatype, -1, 6, max_batch_size=8))
    assert (tensor.shape, len(tensor.content)) == ([1, 6], 6 * size)


def test_an_array_is_sent_without_its_files_header_and_in_the_models_type():
    tensor = sent(Feed(files={"x": npy([1, 2, 3])}), model("FP32", -1, 3))
    assert tensor.to_array().tolist() == [[1, 2, 3]]
    words = sent(Feed(files={"x": npy(["a", "bc"])}), model("BYTES", -1))
    assert words.to_array().tolist() == [b"a", b"bc"]


@pytest.mark.parametrize(
    ("feed", "to", "said"),
    [
        (Feed(), model("FP32", -1, 3, -1, -1), "--shape x=1,3,N,N"),
        (Feed(IMAGE), model("FP32", -1, 5), "--image fits none"),
        (Feed(IMAGE), model("BYTES", 1, more=[TensorSpec("y", "BYTES", (1,))]), "--image fits 2"),
        (Feed(files={"x": IMAGE}), model("FP32", 4), "a .npy file"),
        (Feed(files={"x": npy([1, 2])}), model("FP32", 4), r"\[2\] does not fit"),
        (Feed(files={"x": npy(["a"])}), model("FP32", 1), "the file has <U1"),
        (Feed(files={"x": npy([1, 2])[:-3]}), model("FP32", 2), "unusable"),
        (Feed(files={"x": npy([{}])}), model("FP32", 1), "unusable"),
    ],
)
def test_what_does_not_fit(feed, to, said):
    with pytest.raises(BoxcarError, match=said):
        feed.tensors(to)


@pytest.mark.parametrize("text", ["3,4", "x=", "x=0", "x=-1", "x=99999,99999"])
def test_a_bad_shape(text):
    with pytest.raises(BoxcarError, match="Write --shape as"):
        Feed.of(None, shapes=[text])
