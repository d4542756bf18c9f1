"""The probe on models that boxcar did not build, and on a bare Triton."""

import json

import numpy as np
import pytest
from benchmarks.fixtures.own_models import write_spread

from boxcar.client.statistics import totals_by_version
from boxcar.measure.probe import noise
from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.guard import Guard
from boxcar.measure.probe.run import ProbePlan

from tests.support.hand_written import bare_triton, write_detector, write_ensemble, write_model
from tests.support.in_process import error_line, run

X, Y = ["x FP32 [-1]"], ["y FP32 [-1]"]
# It uses x[0] milliseconds of CPU time, on a thread that then ends.
BURN = """thread = threading.Thread(target=burn, args=(x[0],))
    thread.start()
    thread.join()
    return {"y": x}"""
BURNER = """import threading, time
def burn(ms):
    while time.thread_time() < ms / 1e3:
        pass"""


@pytest.fixture(scope="module")
def bare(triton, tiny_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("hand_written")
    write_detector(root, tiny_model)
    write_spread(root)
    versions = "version_policy { all {} }"
    write_model(root / "burn", X, Y, BURN, BURNER, versions)
    write_model(root / "burn", X, Y, "x = x * 4\n    " + BURN, BURNER, versions, version=2)
    first, second = ("burn", 1, {"x": "x"}, {"y": "a"}), ("burn", 1, {"x": "a"}, {"y": "y"})
    write_ensemble(root / "twice", X, Y, first, second)
    write_ensemble(root / "outer", X, Y, ("twice", -1, {"x": "x"}, {"y": "y"}))
    write_model(
        root / "strict",
        ["image STRING [1]", "unwanted FP32 [-1] optional: true"],
        Y,
        'assert image[0][1:4] == b"PNG" and unwanted is None\n    return {"y": np.ones(1, "f")}',
    )
    # It answers an image that it cannot read, as many do. To show that it got one, it then breaks.
    plain = 'assert not hasattr(np, "unread")\n    if image[0][1:4] != b"PNG": np.unread = 1\n'
    plain += '    return {"y": np.ones(1, "f")}'
    write_model(root / "no_base64", ["image STRING [1]"], Y, plain)
    texts = ["a STRING [-1]"], ["b STRING [-1]"]
    write_model(root / "echo", *texts, 'return {"b": a}')
    write_ensemble(root / "chat", *texts, ("echo", -1, {"a": "a"}, {"b": "b"}))
    with bare_triton(root) as endpoints:
        yield endpoints


def probe(bare, *flags):
    return run("probe", f"--url={bare.http}", "--seconds=0.1", "--gap=0", *flags)


def report_of(bare, *flags):
    done = probe(bare, *flags, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def layer_names(report):
    assert not any(layer["failed"] for layer in report["ladder"])
    return [layer["name"] for layer in report["ladder"][2:]]


def milliseconds(tmp_path, ms):
    np.save(tmp_path / "x.npy", [ms])
    return tmp_path / "x.npy"


@pytest.mark.parametrize("protocol", ["http-json", "grpc"])
def test_an_ensemble_that_takes_a_file_as_uint8(protocol, bare, photo):
    flags = [f"--grpc-url={bare.grpc}", f"--protocol={protocol}"]
    report = report_of(bare, "--model=mine", "--image", photo, *flags)
    assert layer_names(report) == ["whole model", "decode step", "yolo step", "nms step"]
    assert all(layer["server_cpu_ms"] for layer in report["ladder"])
    assert "no blank model" in report["notes"][0]


def test_the_text_and_the_plot_need_no_blank_model(bare, photo, tmp_path):
    done = probe(bare, "--model=mine", "--image", photo, "--rate=20", f"--plot={tmp_path}/p.png")
    assert "step is the slowest" in " ".join(done.stdout.split())
    assert (tmp_path / "p.png").exists()


def test_pixels_come_from_an_image_or_are_made_up(bare, photo):
    real, made_up = (report_of(bare, "--model=yolo", *more) for more in (["--image", photo], []))
    assert layer_names(real) == layer_names(made_up) == ["whole model"]
    assert ["made-up values for images" in str(r["notes"]) for r in (real, made_up)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("model", ["strict", "no_base64"])
def test_a_model_gets_the_files_own_bytes_and_no_optional_input(model, bare, photo):
    assert len(layer_names(report_of(bare, "--model", model, "--image", photo))) == 1


@pytest.mark.parametrize("protocol", ["http-binary", "grpc"])
def test_nested_and_repeated_steps_run_in_the_version_that_is_named(protocol, bare):
    before = totals_by_version(bare.http)["burn", "2"]
    flags = [f"--grpc-url={bare.grpc}", f"--protocol={protocol}"]
    report = report_of(bare, "--model=outer", "--shape=x=4", *flags)
    assert layer_names(report) == [
        "whole model",
        "twice step",
        "twice/burn step",
        "twice/burn (2) step",
    ]
    assert totals_by_version(bare.http)["burn", "2"] == before


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--model=mine"], 2, "raw_image UINT8 [-1]. Pass --image FILE"),
        (["--model=burn"], 2, "--shape x=N"),
        (["--model=burn", "--shape=z=1"], 2, "no input 'z'. There are: x"),
        (["--model=yolo", "--shape=images=3,64,64"], 2, "[3, 64, 64] does not fit"),
        (["--model=mine", "--shape=raw_image=100"], 1, "Every request to whole model fails"),
        (["--model=spread", "--shape=x=2"], 1, "decoupled"),
        ([], 1, "no model named blank"),
        (["--strict"], 2, "--strict needs --check"),
        (["--compare", "mine", "nothing"], 1, "no model named nothing"),
        (["--compare", "mine", "a/b"], 2, "--compare takes a model's name"),
        (["--compare", "mine", "mine", "--rate=5"], 2, "--rate does not go with --compare"),
        (["--compare", "mine", "mine", "--gap=0,5"], 2, "--gap takes one value"),
    ],
)
def test_what_cannot_be_timed(flags, status, said, bare):
    assert said in error_line(probe(bare, *flags), status)


def test_a_busy_machine_is_judged_by_cpu_time(bare, tmp_path, monkeypatch):
    """The model counts its own CPU time, so no load moves it."""

    def judged(ms, **held_to):
        feed = Feed(files={"x": milliseconds(tmp_path, ms).read_bytes()})
        return Guard(**held_to).run(bare, ProbePlan("burn", feed, layers_only=True, seconds=0.1))

    saved = Baseline.of(judged(3).report)
    quiet = Baseline(saved.condition, saved.rounds | saved.cpu_rounds, saved.cpu_rounds)
    monkeypatch.setattr(noise, "is_noisy", lambda _: True)
    assert judged(3, baseline=quiet, tolerance=3, strict=True).failures == []
    (failure,) = judged(30, baseline=quiet).failures
    assert failure.startswith("whole model: regression") and "CPU time" in failure


def test_an_ensemble_that_takes_text_is_the_blank_model_and_shows_its_steps(bare):
    report = report_of(bare, "--model=chat", "--no-curl", "--payload=1")
    assert layer_names(report) == ["blank model", "echo step"]


def test_two_versions_are_compared(bare, tmp_path):
    sides = [f"{bare.http}/v2/models/burn/versions/{number}" for number in (1, 2)]
    report = report_of(bare, "--compare", *sides, f"--input=x={milliseconds(tmp_path, 10)}")
    assert report["first"]["name"].startswith("burn version 1 at")
    assert min(report["second"]["server_cpu_ms"]) > 35
    cpu, latency = report["cpu_time"], report["latency"]
    assert 1 < cpu["low"] <= cpu["ratio"] <= cpu["high"]
    assert latency["low"] <= latency["ratio"] <= latency["high"]


def test_two_servers_are_compared_and_each_is_fed_in_its_own_way(bare, server, photo):
    done = probe(bare, "--compare", "mine", server.url, "--image", photo)
    assert f"mine at {bare.http}" in done.stdout and f"detect at {server.url}" in done.stdout
    assert done.stdout.count("the second over the first") == done.stdout.count("99% interval") == 2


def test_two_servers_are_compared_over_grpc(bare, server, photo):
    flags = ("--compare", "mine", server.url, "--image", photo, "--protocol=grpc")
    assert report_of(bare, *flags, f"--grpc-url={bare.grpc},{server.grpc_url}")
    assert "FIRST,SECOND" in probe(bare, *flags, f"--grpc-url={bare.grpc}").stderr
