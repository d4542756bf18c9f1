"""Following a repository's files."""

import shutil

import pytest

from boxcar.repository.store import Repository
from boxcar.server.specs import Specs


@pytest.fixture
def repository(own_repository):
    return Repository(own_repository)


def followed(specs, turns):
    for _ in range(turns):
        specs.follow()
    return {name: each.version for name, each in specs.wanted.items() if each.kind != "blank"}


@pytest.mark.parametrize(
    ("stage", "expected"), [(False, {"detect": 2}), (True, {"detect": 1, "detect.staged": 2})]
)
def test_a_new_version_is_taken_up_once_it_has_settled(stage, expected, repository):
    specs = Specs(repository)
    repository.add(repository.manifest("detect", 1), repository.graph("detect", 1), stage=stage)
    assert followed(specs, 1) == {"detect": 1}
    assert followed(specs, 1) == expected


def test_a_removed_detector_goes(repository):
    specs = Specs(repository)
    repository.remove("detect")
    assert followed(specs, 2) == {}


def test_a_lost_mount_removes_nothing(repository):
    specs = Specs(repository)
    shutil.rmtree(repository.root)
    repository.root.mkdir()
    assert followed(specs, 3) == {"detect": 1}


def test_a_half_written_config_removes_nothing(repository):
    specs = Specs(repository)
    (repository.root / "detect/config.pbtxt").write_text('name: "det')
    assert followed(specs, 3) == {"detect": 1}
