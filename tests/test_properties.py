import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar import RequestError
from boxcar.core.geometry import RESIZE_MODES, Resize
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters
from boxcar.vision.nms import suppress
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
LABELS = ["person", "Traffic Light", "tench, Tinca tinca", "Café", "7", "a=b", "person"]
READER = OptionReader(LABELS)


def read(**parameters):
    return READER.read(parameters, Options())


@seeded
@given(st.integers(1, 20_000), st.integers(1, 20_000), st.sampled_from(RESIZE_MODES), st.booleans())
def test_an_image_of_any_size_fits_its_canvas(width, height, mode, rectangular):
    placed = Resize(mode, 416, 320, rectangular, longest=700).place(width, height)
    assert 0 <= placed.left < placed.left + placed.width <= placed.canvas_width <= 700
    assert 0 <= placed.top < placed.top + placed.height <= placed.canvas_height <= 700
    assert placed.canvas_width % 32 == placed.canvas_height % 32 == 0


@seeded
@given(st.integers(1, 1500), st.integers(1, 1500), st.sampled_from(RESIZE_MODES), st.booleans())
def test_geometry_round_trip(width, height, mode, rectangular):
    """Where the picture is seen to lie on the canvas leads back to the whole image."""
    picture = Picture(np.zeros((height, width, 3), np.uint8), width, height)
    canvas, geometry = fit(picture, Resize(mode, 128, 96, rectangular, longest=200))
    rows, columns = np.nonzero(canvas[..., 0] == 0)
    seen = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    # YOLOX undoes both axes by one unrounded scale, so it may be out by a pixel of the input.
    slack = 1 / geometry.scale_x if mode == "top-left" else 1e-6
    assert geometry.to_image(*seen) == pytest.approx((0, 0, width, height), abs=slack)
    if mode != "top-left":
        middle = ((seen[0] + seen[2]) / 2, (seen[1] + seen[3]) / 2) * 2
        assert geometry.to_image(*middle) == pytest.approx((width / 2, height / 2) * 2)


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@seeded
@given(st.integers(0, 2**32), st.integers(0, 60), st.sampled_from([0, 0.3, 0.7, 1]), st.booleans())
def test_nms_equals_a_naive_one(seed, count, threshold, agnostic):
    random = np.random.default_rng(seed)
    corners = random.uniform(-10, 30, (count, 2))
    scores, ids = np.sort(random.random(count).round(1))[::-1], random.choice([0, 1, 999], count)
    rows = np.column_stack(
        [corners, corners + random.uniform(5, 40, (count, 2)), scores, ids]
    ).tolist()
    kept = []
    for row in rows:
        if not any(
            (agnostic or row[5] == other[5]) and iou(row, other) > threshold for other in kept
        ):
            kept.append(row)
    assert suppress(rows, threshold, agnostic) == kept


@seeded
@given(
    st.sampled_from(OPTION_NAMES) | st.text(),
    st.text() | st.floats() | st.integers() | st.booleans() | st.text("0123456789.,=e- person"),
)
def test_any_option_is_valid_or_refused_in_one_line(name, value):
    try:
        options = READER.read({name: value}, Options())
    except RequestError as error:
        assert "\n" not in str(error) and len(str(error)) < 400
    else:
        assert 0 <= options.confidence <= 1 and 0 <= options.iou <= 1 <= options.max_detections
        assert set(options.classes) <= set(range(len(LABELS)))


@seeded
@given(st.floats(0, 1), st.dictionaries(st.sampled_from(LABELS[1:-1]), st.floats(0, 1)))
def test_python_values_survive_the_trip(confidence, by_class):
    given = {"confidence": confidence, "classes": list(by_class), "class_confidence": by_class}
    pairs = tuple(sorted((LABELS.index(name), value) for name, value in by_class.items()))
    expected = Options(confidence, classes=tuple(i for i, _ in pairs), class_confidence=pairs)
    assert read(**as_parameters(given)) == expected


def test_options_as_people_type_them():
    assert read(confidence=" 0.5 ", max_detections="3.0", agnostic_nms="True") == Options(
        confidence=0.5, max_detections=3, agnostic_nms=True
    )
    assert read(classes=" PERSON , traffic_light,CAFE\u0301,").classes == (0, 1, 3, 6)
    assert read(classes="['Café', '7']").classes == (3, 4)
    assert read(classes=2).classes == (2,)
    assert read(**as_parameters({"classes": np.array([1, 2])})).classes == (1, 2)
    assert read(**{"Boxcar-Max-Detections": "2", "x-request-id": "a"}).max_detections == 2


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ({"conf": 0.5}, "nearest is confidence"),
        ({"max_detection": 1}, "nearest is max_detections"),
        ({"classes": "persn"}, "nearest class is 'person'"),
        ({"classes": "-1"}, "unknown class"),
        ({"classes": 99}, "from 0 to 6"),
        ({"confidence": "nan"}, "from 0 to 1"),
        ({"confidence": 50}, "from 0 to 1"),
        ({"confidence": True}, "from 0 to 1"),
        ({"max_detections": 0}, "1 or more"),
        ({"max_detections": "1e999"}, "1 or more"),
        ({"agnostic_nms": "maybe"}, "true or false"),
        ({"class_confidence": "person=0,5"}, "pairs such as"),
        ({"iou": 0.5, "IoU": 0.6}, "twice"),
    ],
)
def test_bad_options(parameters, said):
    with pytest.raises(RequestError, match=said):
        read(**parameters)
