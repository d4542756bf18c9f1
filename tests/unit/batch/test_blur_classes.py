"""Which ids `--blur` takes for a pipeline with a second detector."""

from dataclasses import replace

import pytest

from boxcar.batch.detect.pictures import _classes_to_hide
from boxcar.core.class_names import named_after
from boxcar.core.errors import UsageError
from boxcar.core.options import Options
from boxcar.core.second_stage import SecondStage

from tests.support.stages import description_of


def hidden(typed, stage_labels):
    plates = SecondStage("plates", "detect", "objects", first_class=3, labels=stage_labels)
    served = replace(description_of(), then=[plates])
    return _classes_to_hide(typed, served.every_label, served, Options())


@pytest.mark.parametrize("ids", [["0"], ["0", "1"]])
def test_an_id_of_a_detector_without_names_is_refused(ids):
    names = named_after("plates", ids)
    with pytest.raises(UsageError, match=f"--blur {ids[-1]} may mean {names[-1]},"):
        hidden(ids[-1], names)


def test_an_id_means_the_first_models_class_where_the_later_one_has_names():
    assert hidden("1", ("front", "back")) == ["car"]
