"""Following a repository's files."""

import shutil

import pytest

from boxcar.repository.store import Repository
from boxcar.server.offers import Offers


@pytest.fixture
def repository(own_repository):
    return Repository(own_repository)


def followed(offers, turns):
    for _ in range(turns):
        offers.follow()
    return {name: each.version for name, each in offers.wanted.items() if each.kind != "blank"}


@pytest.mark.parametrize(
    ("stage", "expected"), [(False, {"detect": 2}), (True, {"detect": 1, "detect.staged": 2})]
)
def test_a_new_version_is_taken_up_once_it_has_settled(stage, expected, repository):
    offers = Offers(repository)
    repository.add(repository.manifest("detect", 1), repository.graph("detect", 1), stage=stage)
    assert followed(offers, 1) == {"detect": 1}
    assert followed(offers, 1) == expected


def test_a_removed_detector_goes(repository):
    offers = Offers(repository)
    repository.remove("detect")
    assert followed(offers, 2) == {}


def test_a_lost_mount_removes_nothing(repository):
    offers = Offers(repository)
    shutil.rmtree(repository.root)
    repository.root.mkdir()
    assert followed(offers, 3) == {"detect": 1}


def test_a_half_written_config_removes_nothing(repository):
    offers = Offers(repository)
    (repository.root / "detect/config.pbtxt").write_text('name: "det')
    assert followed(offers, 3) == {"detect": 1}
