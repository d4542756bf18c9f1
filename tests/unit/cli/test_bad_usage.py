"""A bad command line gets one line that names the cause, before any work starts."""

import json

import pytest
from benchmarks.fixtures.harness import ANY_PORTS

SERVE = ("serve", "absent.onnx", *ANY_PORTS)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((*SERVE, "--api-key=k"), 2, "Add --gateway"),
        ((*SERVE, "--gateway", "--api-key="), 2, "--api-key: use ASCII"),
        ((*SERVE, "--redis-mode=pubsub"), 2, "goes with --redis"),
        ((*SERVE, "--redis=redis://:hunter2/x@localhost"), 2, "Percent-encode"),
        ((*SERVE, "--streams=absent.yaml"), 1, "Cannot read absent.yaml"),
        ((*SERVE, "--max-batch=0"), 2, "--max-batch"),
        ((*SERVE, "--max-image-bytes=lots"), 2, "--max-image-bytes"),
        ((*SERVE, "--backend=cuda"), 2, "tensorrt"),
        (("gateway", "--cors-origin=*"), 2, "any site"),
        (("gateway", "--cors-origin=app.example"), 2, "a scheme"),
        (("status", "--url=http://me:hunter2@localhost"), 2, "A URL with a password"),
        (("detect", "a.mp4", "--dwell=3"), 2, "goes with --zone"),
        (("detect", "a.mp4", "--line=gate=0,1,1"), 2, "like gate=0,0.5,1,0.5"),
        (("detect", "a.mp4", "--line=a=0,0,1,1", "--line=a=0,1,1,0"), 2, "given twice"),
        (("rollback", "detect"), 1, "no detector named detect"),
    ],
    ids=lambda value: value[-1] if isinstance(value, tuple) else "",
)
def test_the_cause_is_named(arguments, status, cause, main):
    code, printed = main(*arguments)
    (line,) = printed.splitlines()
    assert (code, line.partition(" ")[0]) == (status, "error:")
    assert cause in line and "hunter2" not in line


def test_a_variable_stands_for_its_flag(main, monkeypatch):
    monkeypatch.setenv("BOXCAR_MAX_QUEUE", "-3")
    code, printed = main(*SERVE)
    assert code == 2 and "--max-queue" in printed


def test_an_error_in_a_flag_has_the_logs_format(main):
    _, printed = main(*SERVE, "--max-batch=0", "--log-format=json")
    assert json.loads(printed)["level"] == "error"
