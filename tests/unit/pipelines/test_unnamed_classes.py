"""A later detector whose model names no classes."""

from dataclasses import replace

import pytest

from boxcar.batch.detect.pictures import _classes_to_hide
from boxcar.build.pipelines.file import PipelineFile
from boxcar.build.pipelines.inspection import inspect_pipeline
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import UsageError
from boxcar.core.options import Options
from boxcar.core.second_stage import SecondStage

from tests.support.scenes import scene
from tests.support.stages import description_of
from tests.support.tiny_models import ultralytics
from tests.support.tiny_stages import InProcess, usual_entries, write_pipeline

SQUARES = scene(squares=[("red", 255, (64, 0, 128, 64)), ("blue", 250, (128, 128, 192, 192))])


@pytest.fixture
def pipeline(tiny_model, tmp_path):
    def written(count=3, **keys):
        model = ultralytics(tmp_path / "unnamed.onnx", names=None, classes=count)
        parts = {"model": model, "task": "detect", "margin": 0.5, "square": True, **keys}
        return write_pipeline(tmp_path / "p.yaml", tiny_model, {"parts": parts})

    return written


def children(file):
    found = InProcess(file)(SQUARES)
    return found[found.parents >= 0]


def classes_of(found):
    return set(zip(found.labels, found.class_ids, strict=True))


def test_one_class_takes_the_entrys_name(pipeline):
    assert classes_of(children(pipeline(count=1))) == {("parts", 3)}


def test_several_classes_stay_apart(pipeline):
    assert classes_of(children(pipeline())) == {("parts_0", 3), ("parts_2", 5)}


def test_numbers_that_are_given_as_labels_stay(pipeline):
    assert classes_of(children(pipeline(labels=["0", "1", "2"]))) == {("0", 3), ("2", 5)}


@pytest.mark.parametrize("chosen", [2, "parts_2"])
def test_classes_takes_a_number_or_a_name(chosen, pipeline):
    assert classes_of(children(pipeline(classes=[chosen]))) == {("parts_2", 5)}


@pytest.mark.parametrize("chosen", [2, "parts_2"])
def test_for_takes_a_number_or_a_name(chosen, pipeline, tmp_path):
    file = pipeline(then={"colour": usual_entries(tmp_path)["colour"] | {"for": [chosen]}})
    found = children(file)
    assert set(found.labels[found.attributes["colour"].values != ""]) == {"parts_2"}
    _, (parts, colour) = inspect_pipeline(PipelineFile.read(file), BuildSettings(), None)
    assert parts.model.labels == ("parts_0", "parts_1", "parts_2")
    assert colour.looks_at == ["parts_2"]


def test_a_number_to_blur_is_refused_where_it_may_mean_a_later_detectors_class():
    plates = SecondStage("plates", "detect", "objects", first_class=3, labels=("plates",))
    served = replace(description_of(), then=[plates])
    assert _classes_to_hide("plates,1", served.every_label, served, Options()) == ["car", "plates"]
    with pytest.raises(UsageError, match="may mean plates"):
        _classes_to_hide("0", served.every_label, served, Options())
