"""`provide_plan` whole: the real builder, check and cache. Only a plan's execution is emulated."""

import json
import shutil

import pytest

import boxcar
from boxcar.backends.engines.graphs import write_in_half
from boxcar.backends.engines.reference import Reference
from boxcar.backends.tensorrt.plans import provide_plan

from tests.support.emulated_fp16 import emulated
from tests.support.gpu_machines import ANY_GPU

pytestmark = pytest.mark.usefixtures("real_builder")


@pytest.fixture(scope="module")
def built(shared, for_tensorrt):
    graph, manifest = for_tensorrt(shared / "models/nano_v8.onnx", max_batch=2, size=256)
    half = write_in_half(graph, graph.with_name("half.onnx"))
    runs = {"fp16": emulated(half), "fp32": emulated(graph)}
    return graph, manifest, Reference.of_graph(graph, manifest), runs


class Starts:
    """Starts of a server, each with its own copy of the graph, and all with one cache."""

    def __init__(self, built, folder, log):
        self.graph, self.manifest, self.reference, self.runs = built
        self.folder, self.log = folder, log

    def start(self, wrong=()):
        """The precision served, and those built. Plans in `wrong` swap their channels."""
        shutil.rmtree(release := self.folder / "release", ignore_errors=True)
        release.mkdir()
        self.plan = release / "engine/any/model.plan"

        def check(engine):
            assert self.plan.stat().st_size > 1e6
            run, step = self.runs[engine.precision], -1 if engine.precision in wrong else 1
            self.reference.judge(lambda batch: run(batch[..., ::step].copy()), engine.precision)

        self.log.clear()
        copy = shutil.copyfile(self.graph, release / "model.onnx")
        engine = provide_plan(copy, self.manifest, ANY_GPU, check)
        prepared = [record.args[1] for record in self.log.records if "Preparing" in record.msg]
        return engine.precision, [each.precision for each in prepared]

    def cached(self, name):
        (path,) = self.folder.glob(f"cache/engines/*/{name}")
        return path


@pytest.fixture
def server(built, log, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))
    return Starts(built, tmp_path, log)


def test_a_plan_is_built_once_and_outlives_the_cache(server, tmp_path):
    assert server.start() == ("fp16", ["fp16"])
    plan = server.plan.read_bytes()
    assert server.start() == ("fp16", [])
    shutil.rmtree(tmp_path / "cache")
    assert server.plan.read_bytes() == plan


@pytest.mark.thorough
def test_a_fall_back_to_fp32_is_called_fp32_at_every_start(server, log):
    assert server.start(wrong=["fp16"]) == ("fp32", ["fp16", "fp32"])
    assert json.loads(server.cached("receipt.json").read_text())["engine"]["precision"] == "fp32"
    assert server.start(wrong=["fp16"]) == ("fp32", [])
    assert "TensorRT in FP16 cannot run detect: its detections agree" in log.text


@pytest.mark.thorough
def test_nothing_is_served_or_kept_when_every_plan_fails(server, tmp_path):
    with pytest.raises(boxcar.ServerError, match="FP32 cannot run detect: its detections agree"):
        server.start(wrong=["fp16", "fp32"])
    assert not list(tmp_path.glob("cache/engines/*/*"))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["files/model.plan", "receipt.json"])
def test_a_damaged_cache_is_built_again(name, server, log):
    server.start()
    server.cached(name).write_bytes(server.cached(name).read_bytes()[:-9])
    assert server.start() == ("fp16", ["fp16"])
    assert "is damaged" in log.text
    assert server.start() == ("fp16", [])


@pytest.mark.thorough
def test_a_cached_plan_that_no_longer_passes_is_built_again(server):
    server.start()
    assert server.start(wrong=["fp16"]) == ("fp32", ["fp16", "fp32"])
