import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar import RequestError
from boxcar.core.options import OPTION_NAMES, OptionReader, Options, as_parameters

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
LABELS = ["person", "Traffic Light", "tench, Tinca tinca", "Café", "7", "a=b", "person"]
READER = OptionReader(LABELS)


def read(**parameters):
    return READER.read(parameters, Options())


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
