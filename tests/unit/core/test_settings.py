"""The one base of all settings, and the line that an error in a file gets."""

import pytest

from boxcar.core.errors import SettingError
from boxcar.core.settings import REQUIRED, Settings, setting
from boxcar.core.yaml_file import read_yaml


class Door(Settings):
    width: int = setting("How wide it is.", default=REQUIRED, expects="a number of cm", ge=1)
    code: str = setting("What opens it.", default="", is_secret=True, max_length=4)


class House(Settings):
    floors: int = setting("How many it has.", default=1, ge=1)
    front: Door | None = setting("The main door.")
    doors: dict[str, Door] = setting("The others.", default={})

    @classmethod
    def name_of(cls, keys):
        return ".".join(keys) or "the house"


@pytest.mark.parametrize(
    ("given", "keys", "message"),
    [
        ({"floors": 0}, ("floors",), "floors must be greater than or equal to 1, not '0'. How"),
        ({"flors": 2}, ("flors",), "'flors' is not a setting of the house. The nearest is floors."),
        ({"front": {}}, ("front", "width"), "front has no width. Give a number of cm."),
        ({"front": {"width": None}}, ("front", "width"), "front has no width."),
        ({"front": {"widht": 9}}, ("front", "widht"), "'widht' is not a setting of front."),
        ({"front": 5}, ("front",), "front takes settings, like {width: ...}, not '5'."),
        ({"doors": {"back": {"width": 0}}}, ("doors", "back", "width"), "must be a number of cm"),
        ({"doors": {"width": []}}, ("doors", "width"), "doors.width takes settings"),
        ([], (), "the house takes settings"),
    ],
)
def test_an_error_has_the_keys_of_its_setting(given, keys, message):
    with pytest.raises(SettingError) as raised:
        House.of(given)
    assert raised.value.keys == keys and message in str(raised.value)


@pytest.mark.parametrize(
    "given",
    [
        {"front": {"width": 9, "code": "hunter2"}},
        {"floors": "rtsp://user:hunter2@camera/main"},
        {"rtsp://user:hunter2@camera/main": 1},
    ],
)
def test_an_error_holds_no_secret(given):
    with pytest.raises(SettingError) as raised:
        House.of(given)
    assert "hunter2" not in str(raised.value)


def test_none_is_the_default_at_every_depth():
    given = House.of({"floors": None, "front": {"width": 9, "code": None}})
    assert given == House(floors=1, front=Door(width=9, code="")) and list(given.given()) == [
        "front"
    ]


DOCUMENT = """\
# a comment
x-usual: &usual
  width: 80
Front-Door:
  <<: *usual
  code: 1
doors:
  - name: back

    corners:
      - [0, 0]
      - [1, 1]
  - *usual
"""


@pytest.mark.parametrize(
    ("keys", "line", "exists"),
    [
        ((), 2, True),
        (("front_door", "code"), 6, True),
        (("front_door", "width"), 4, False),  # merged in
        (("doors", 0, "corners", 1), 12, True),
        (("doors", 0, "height"), 8, False),
        (("doors", 0, "name", "first"), 8, False),
        (("doors", 1, "width"), 3, True),  # where the alias was defined
        (("doors", 2), 7, False),
    ],
)
def test_a_place_has_the_line_of_its_last_key_that_is_there(keys, line, exists, tmp_path):
    (file := tmp_path / "house.yaml").write_text(DOCUMENT)
    (top,) = read_yaml(file)
    assert (str(top.at(*keys)), top.at(*keys).exists) == (f"{file}, line {line}", exists)
