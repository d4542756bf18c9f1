import pytest

import boxcar
from boxcar.repository.store import Repository

from tests.support.in_process import detect
from tests.support.project import CPU, contents
from tests.support.scenes import assert_finds, encoded, scene


def test_the_same_build_changes_nothing(tiny_model, own_repository):
    before = contents(own_repository)
    boxcar.build(tiny_model, own_repository, **CPU)
    assert contents(own_repository) == before


def versions_after(steps, model, root):
    """Builds or rolls back for each step. Returns the live version, and those that are kept."""
    repository = Repository(root)
    for number, step in enumerate(steps.split()):
        if step == "build":
            boxcar.build(model, root, max_detections=number + 1, **CPU)
        else:
            repository.roll_back("detect")
    return repository.version_in_use("detect"), repository.versions("detect")


@pytest.mark.parametrize(
    ("steps", "live", "kept"),
    [
        ("build back build back", 1, [1, 2, 3]),
        ("build build back back build", 4, [1, 3, 4]),
        ("build back build back build back build back", 1, [1, 4, 5]),
        ("build build back build back back", 1, [1, 2, 4]),
    ],
)
def test_rollback_returns_to_what_was_live(steps, live, kept, tiny_model, own_repository):
    assert versions_after(steps, tiny_model, own_repository) == (live, kept)


def test_building_again_mends_a_damaged_graph(tiny_model, own_repository):
    (own_repository / "detect_detector/1/model.onnx").write_bytes(b"half a graph")
    boxcar.build(tiny_model, own_repository, **CPU)
    assert_finds(detect(own_repository, encoded(scene())))


def test_a_failed_build_changes_nothing(tiny_model, own_repository):
    before = contents(own_repository)
    with pytest.raises(boxcar.UsageError, match="nearest class is 'red'"):
        boxcar.build(tiny_model, own_repository, classes="rde")
    assert contents(own_repository) == before


def test_someone_elses_model_is_not_overwritten(tiny_model, tmp_path):
    (tmp_path / "detect").mkdir()
    (tmp_path / "detect/config.pbtxt").write_text('name: "detect"')
    with pytest.raises(boxcar.ModelError, match="did not write"):
        boxcar.build(tiny_model, tmp_path)


def test_a_staged_version_outlasts_pruning_and_rolls_back_to_what_it_replaced(
    tiny_model, own_repository
):
    repository = Repository(own_repository)
    boxcar.build(tiny_model, own_repository, stage=True, **CPU)
    for _ in range(4):
        repository.add(repository.manifest("detect", 2), repository.graph("detect", 2))
    assert (repository.staged("detect"), repository.versions("detect")) == (2, [2, 4, 5, 6])
    with pytest.raises(boxcar.ModelError, match="changed while it was compared"):
        repository.promote("detect", 2, 1)
    repository.promote("detect", 2, 6)
    assert [repository.roll_back("detect", to) for to in (None, 2, None, 4)] == [6, 2, 6, 4]
    with pytest.raises(boxcar.ModelError, match="kept are 2, 4, 5, 6"):
        repository.roll_back("detect", 1)


def test_a_staged_version_can_be_withdrawn(tiny_model, own_repository):
    repository = Repository(boxcar.build(tiny_model, own_repository, stage=True, **CPU))
    repository.remove("detect.staged")
    assert (repository.detectors(), repository.history("detect").staged) == ({"detect": 1}, None)


def test_staging_needs_a_live_version(tiny_model, tmp_path):
    with pytest.raises(boxcar.ModelError, match="without --stage"):
        boxcar.build(tiny_model, tmp_path, stage=True, **CPU)
