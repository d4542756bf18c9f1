"""A URL is refused wherever boxcar would write, and no folder named `s3:` appears."""

from pathlib import Path

import pytest
from benchmarks.fixtures.harness import ANY_PORTS

import boxcar
from boxcar.core.local_paths import local_path

from tests.support.project import FREE

URL = "s3://me:hunter2@bucket/models"
SERVE = " ".join(("serve", *ANY_PORTS))
WITH_A_REPOSITORY = ["build m.onnx", "configure detect --confidence=0.5", "upgrade", SERVE]
WITH_A_REPOSITORY += [f"{name} detect" for name in ("rollback", "remove", "promote", "history")]
DETECT_OUTPUTS = ("jsonl", "csv", "coco", "metrics", "output-dir", "annotate", "dataset", "crops")
GATEWAY_OUTPUTS = ("streams-overlay", "snapshots-dir", "collect-dir")


def assert_refused(ended, folder):
    code, printed = ended
    assert code == 2 and "not a URL (s3://)" in printed and "hunter2" not in printed
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        *(f"{command} --repository" for command in WITH_A_REPOSITORY),
        *(f"detect a.jpg --{flag}" for flag in DETECT_OUTPUTS),
        *(f"{command} --{flag}" for command in ("gateway", SERVE) for flag in GATEWAY_OUTPUTS),
        "bench --output",
        "probe --save-baseline",
        "probe --plot",
        "inspect m.onnx --draw",
        "inspect m.onnx --write-contract",
    ],
)
def test_as_a_flag(command, main, tmp_path):
    assert_refused(main(*command.split(), f"{URL}.png"), tmp_path)


@pytest.mark.parametrize(
    ("variable", "command"),
    [
        ("BOXCAR_REPOSITORY", "build m.onnx"),
        ("BOXCAR_REPOSITORY", SERVE),
        ("BOXCAR_SNAPSHOTS_DIR", "gateway"),
    ],
)
def test_as_a_variable(variable, command, main, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, URL)
    assert_refused(main(*command.split()), tmp_path)


def test_as_the_cache(main, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXCAR_CACHE", URL)
    assert_refused(main(*SERVE.split(), str(tiny_model)), tmp_path)


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("scheme", ["s3", "S3", "gs", "as", "https", "file", "git+ssh"])
def test_in_python(scheme, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = kind(f"{scheme}://bucket/models")
    with pytest.raises(boxcar.UsageError, match=r"not a URL .*rclone sync"):
        boxcar.build("m.onnx", url)
    with pytest.raises(boxcar.UsageError, match="not a URL"), boxcar.serve(repository=url, **FREE):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["run-12:30/models", "models:v2", "./s3:/bucket", "/data/s3://a"])
def test_a_path_may_have_a_colon(path):
    assert local_path(path) == Path(path)
