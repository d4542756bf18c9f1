import pytest

from boxcar.core.errors import RequestError
from boxcar.core.options import OptionReader, Options, class_ids_of, parameter_text
from boxcar.core.phrases import Phrases, phrases_in


@pytest.mark.parametrize(
    "typed",
    [
        "hard hat,men's shoe",
        " hard hat , men's shoe,\n",
        str(["hard hat", "men's shoe"]),
        '["hard hat", "men\'s shoe"]',
        "[hard hat, men's shoe]",
        '"hard hat", "men\'s shoe"',
    ],
)
def test_phrases_as_people_type_them(typed):
    assert phrases_in(typed) == ("hard hat", "men's shoe")


@pytest.mark.parametrize(
    "typed", ["cat\ndog", "cat\tdog", '["\\ud800"]', "cat\0", "x" * 201, "cat,,dog"]
)
def test_text_that_is_no_phrase_is_refused(typed):
    with pytest.raises(RequestError, match="The phrase"):
        phrases_in(typed)


@pytest.mark.parametrize(
    "names", [["big, red ball", "叉车"], ["[exit] sign", "door [open]"], ['"stop"', "sign"]]
)
def test_a_list_keeps_the_commas_brackets_and_quotes_in_its_names(names):
    assert list(phrases_in(parameter_text(names))) == names
    assert class_ids_of(names, ["ball", *names]) == (1, 2)


def test_thresholds_go_by_the_requests_own_phrases():
    reader, defaults = OptionReader(Phrases(["cat", "dog"])), Options(class_confidence=((1, 0.5),))
    assert reader.read({"classes": "Dog,hat"}, defaults).class_confidence == ((0, 0.5),)
    given = {"classes": "dog,hard hat", "class_confidence": "hard_hat=0.3"}
    assert reader.read(given, defaults) == Options(class_confidence=((1, 0.3),))
    with pytest.raises(RequestError, match="unknown class 'cat'"):
        reader.read(given | {"class_confidence": "cat=0.3"}, defaults)
