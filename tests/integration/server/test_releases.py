"""Staging, promoting and rolling back, on a server that has clients."""

import json

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import Traffic

import boxcar
from boxcar.build import compiling
from boxcar.core.files import sha256_of
from boxcar.graph.model_file import serialised

from tests.support import tiny_models as tiny
from tests.support.datasets import write_dataset
from tests.support.in_process import error_line, run
from tests.support.project import CPU
from tests.support.scenes import IMAGE

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("triton")]


def test_bad_versions_are_refused_and_no_request_fails(tiny_model, own_repository, tmp_path):
    data, here = write_dataset(tmp_path / "data"), ("detect", "--repository", own_repository)
    evidence = ("--images", data / "images/val", "--annotations", data / "coco.json", "--json")

    def stage(model, **settings):
        boxcar.build(model, own_repository, stage=True, **CPU, **settings)

    with (
        Served("--repository", own_repository) as served,
        Traffic(served.address, IMAGE, 2) as traffic,
    ):
        first = traffic.one()
        stage(tiny.yolox(tmp_path / "unnamed.onnx"))
        assert "lacks the classes red, green, blue" in error_line(run("promote", *here, *evidence))

        stage(tiny_model, channel_order="bgr")
        refused = run("promote", *here, *evidence, "--on-server")
        assert "--max-ap-loss is 1" in error_line(refused)
        assert json.loads(refused.stdout)["AP"] == {"live": 75.25, "staged": 0}
        assert list(boxcar.Client(served.url, "detect.staged").detect(IMAGE).labels) == [
            "blue",
            "red",
        ]
        assert {answer.content for answer in traffic.answers} == {first}

        stage(tiny_model, confidence=0.8)
        assert json.loads(run("promote", *here, *evidence, "--wait").stdout)["promoted"]
        assert len(boxcar.Client(served.url).detect(IMAGE)) == 1
        assert "never live" in error_line(run("rollback", *here, "--to=3"))
        assert run("rollback", *here, "--to=1", "--wait", "--url", served.url).returncode == 0
        assert traffic.one() == first
    assert {answer.status for answer in traffic.answers} == {200}

    versions = json.loads(run("history", *here, "--json").stdout)["detectors"]["detect"]
    assert [[period["how"] for period in each["live"]] for each in versions] == [
        ["promote"], [], [], ["build", "rollback"]
    ]  # fmt: skip
    assert (versions[0]["source_sha256"], versions[0]["settings"]["confidence"]) == (
        sha256_of(tiny_model),
        "0.8",
    )
    assert "75.25 to 0 AP" in run("history", *here).stdout


def test_waiting_says_why_a_version_is_not_served(tiny_model, own_repository, monkeypatch):
    monkeypatch.setattr(compiling, "serialised", lambda model: serialised(model)[:99])
    boxcar.build(tiny_model, own_repository, confidence=0.8, stage=True, **CPU)
    with Served("--repository", own_repository) as served:  # which a broken staged one cannot stop
        error = error_line(run("promote", "detect", "--repository", own_repository, "--wait"))
        assert "cannot serve version 2" in error and "Version 1 goes on serving" in error
        assert run("status", "--check", "--url", served.url).returncode == 0
