import pytest

from boxcar.build.overriding import overrides_of
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import FileError

CONTRACT = "boxes: {columns: 0-3, format: xyxy}\nscores: {columns: 4-}\n"


def overrides(tmp_path, more, **flags):
    (file := tmp_path / "contract.yaml").write_text(CONTRACT + more)
    return overrides_of(BuildSettings.of({"contract": file, **flags}), "cpu")


def test_a_flag_replaces_even_a_wrong_key_of_the_input(tmp_path):
    with pytest.raises(FileError, match=r"line 4: input\.std takes .* See docs/contracts\.md"):
        overrides(tmp_path, "input:\n  std: 255")
    assert overrides(tmp_path, "input:\n  std: 255", std=1).std == (255, 255, 255)


def test_an_empty_list_is_named(tmp_path):
    with pytest.raises(FileError, match=r"line 3: grid\.strides is empty\."):
        overrides(tmp_path, "grid: {strides: []}")
