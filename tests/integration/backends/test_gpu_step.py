"""The GPU backend of the embedded Triton. The server is real; the CPU stands in for the GPU."""

import json
import urllib.request

import numpy as np
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import Traffic, wait_for

import boxcar
from boxcar.core.cache import locked
from boxcar.repository.configs import read_config
from boxcar.repository.store import Repository
from boxcar.server.private import private_triton
from boxcar.steps import gpu_detector
from boxcar.steps.runtimes.onnxruntime import onnxruntime_session

from tests.support import gpu_machines as machines
from tests.support.in_process import load_step, request, run
from tests.support.scenes import IMAGE, assert_finds, scene
from tests.support.tiny_stages import usual_entries, write_pipeline

pytestmark = pytest.mark.usefixtures("triton")

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
STEP = "--backend=onnxruntime-gpu"  # the default only on the embedded Triton


def gpu_machine(folder, gcc=None, **variables):
    """The arguments of `Served` that put it there."""
    python, record = machines.gpu_providers(folder, gcc)
    nvml = machines.libnvml(folder, machines.PLAIN)
    variables["BOXCAR_CACHE"] = str(folder / "cache")
    return {"python": python, "env": machines.environment_of(nvml, record, variables)}


def take_record(folder):
    path = folder / "record.jsonl"
    events = [json.loads(line) for line in path.read_text().splitlines()]
    path.unlink()
    assert {event["gpus"] for event in events} == {machines.L4}
    sessions = [event for event in events if "providers" in event]
    return sessions, [event["batch"] for event in events if "batch" in event]


@pytest.mark.usefixtures("embedded_triton")
def test_a_gpu_is_used_unasked_with_tensorrt_fp16_and_batches(tiny_model, program, tmp_path):
    machine = gpu_machine(tmp_path, program("gcc"))
    with Served(tiny_model, "--max-batch=4", "--instances=1", **machine) as served:
        assert "with TensorRT 10.12.3" in served.log
        assert "runs with ONNX Runtime's TensorRT provider in FP16, on NVIDIA L4" in served.log
        (_, serving), batches = take_record(tmp_path)
        assert list(serving["providers"]) == [TENSORRT, CUDA] and serving["half"]
        options = serving["providers"][TENSORRT]
        assert options["trt_engine_cache_enable"] == "True"
        shapes = [options[f"trt_profile_{bound}_shapes"] for bound in ("min", "opt", "max")]
        assert shapes == [f"pixels:{batch}x128x128x3" for batch in (1, 2, 4)]
        assert batches[:4] == [4, 1, 2, 3]  # the warm-up

        with boxcar.Client(served.url) as client:
            for found in client.detect_many([IMAGE] * 40):
                assert_finds(found)
        assert max(take_record(tmp_path)[1]) == 4


@pytest.mark.thorough
def test_each_gpu_runs_the_engine_of_its_own_kind(tiny_model, tmp_path):
    flags = (STEP, "--gpu=all", "--max-batch=2", "--instances=1")
    with Served(tiny_model, *flags, **gpu_machine(tmp_path)) as served:
        record = tmp_path / "record.jsonl"
        sessions = [json.loads(line) for line in record.read_text().splitlines() if "graph" in line]
        record.unlink()
        with boxcar.Client(served.url) as client:
            for found in client.detect_many([IMAGE] * 40):
                assert_finds(found)
    assert {json.loads(line)["device"] for line in record.read_text().splitlines()} == {"0", "1"}
    both = f"{machines.T4},{machines.L4}"
    assert {
        (each["gpus"], each["providers"][CUDA]["device_id"], each["graph"].split("/")[-2])
        for each in sessions
    } == {
        (machines.T4, "0", "7.5"),
        (machines.L4, "0", "8.9"),
        (both, "0", "7.5"),
        (both, "1", "8.9"),
    }


@pytest.mark.thorough
def test_a_pipelines_models_each_get_an_engine_and_take_crops_in_batches(tiny_model, tmp_path):
    file = write_pipeline(tmp_path / "p.yaml", tiny_model, usual_entries(tmp_path))
    with Served(file, STEP, **gpu_machine(tmp_path)) as served, boxcar.Client(served.url) as client:
        assert "detect@text runs with ONNX Runtime's CUDA provider in FP16" in served.log
        take_record(tmp_path)
        found = client.detect(scene(squares=[("green", 255, (0, 0, 256, 192))]))
        assert take_record(tmp_path)[1].count(12) == 2  # the tiny reader does not batch
    assert found.attributes["text"].values.tolist() == ["G"] * 12
    assert found.attributes["colour"].values.tolist() == ["green"] * 12


@pytest.mark.thorough
def test_a_cudnn_that_cannot_run_a_convolution_stops_the_start(tiny_model, tmp_path):
    with pytest.raises(RuntimeError, match=r"does not start: CUDNN failure.*too old"):
        Served(tiny_model, STEP, **gpu_machine(tmp_path, PROVIDERS_FAULT="cudnn"))


@pytest.mark.thorough
def test_a_fall_back_is_stated_everywhere_and_remembered(tiny_model, tmp_path):
    machine = gpu_machine(tmp_path, PROVIDERS_FAULT="fp16")
    built = (tiny_model, STEP, "--max-batch=2")
    runs_on = "ONNX Runtime's CUDA provider on NVIDIA L4"
    with Served(*built, "--gateway", "--gateway-port=0", **machine) as served:
        assert "libnvinfer.so.10: cannot open" in served.log and "tensorrt-cu12-libs" in served.log
        assert "CUDA provider in FP16 cannot run detect: its detections agree" in served.log
        assert "CUDA provider in FP32, on NVIDIA L4" in served.log
        assert f"detect runs in FP32, with {runs_on}." in run("status", "--url", served.url).stdout
        with urllib.request.urlopen(f"{served.gateway_url}/models") as reply:
            (model,) = json.load(reply)
        assert (model["precision"], model["runs_on"]) == ("fp32", runs_on)
        assert_finds(boxcar.Client(served.url).detect(IMAGE))
    assert [session["half"] for session in take_record(tmp_path)[0]] == [True, False, False, False]

    with Served(*built, **machine) as served:
        assert "FP16 cannot run" in served.log and "To try it again, delete" in served.log
    assert not any(session["half"] for session in take_record(tmp_path)[0])


@pytest.mark.thorough
def test_an_engine_that_mixes_up_a_batch_is_not_served(tiny_model, tmp_path):
    machine = gpu_machine(tmp_path, PROVIDERS_FAULT="batch")
    with pytest.raises(RuntimeError, match="row 2 of a batch"):
        Served(tiny_model, STEP, "--max-batch=2", "--precision=fp32", **machine)


@pytest.mark.thorough
def test_the_old_version_is_watched_while_a_new_engine_is_prepared(tiny_model, tmp_path):
    settings = {"backend": "onnxruntime-gpu", "instances": 1}
    root = boxcar.build(tiny_model, tmp_path / "r", max_batch=2, **settings)
    with Served("--repository", root, **gpu_machine(tmp_path)) as served:
        (entry,) = tmp_path.glob("cache/engines/*")
        with locked(entry):  # as while another replica builds this engine
            boxcar.build(tiny_model, root, max_batch=2, confidence=0.3, **settings)
            wait_for(lambda: served.log.count("Found ONNX Runtime") == 2)
            served.process_of("tritonserver").kill()
            wait_for(lambda: "Triton is serving again" in served.log)
        with Traffic(served.address, IMAGE) as traffic:
            wait_for(lambda: "Serving version 2" in served.log)
        assert {answer.status for answer in traffic.answers} == {200}


def test_each_request_of_a_batch_gets_its_own_rows_or_its_own_error(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        gpu_detector, "planned_session", lambda graph, _: onnxruntime_session(graph, 1)
    )
    root = boxcar.build(tiny_model, tmp_path, backend="onnxruntime-gpu", max_batch=2)
    step = load_step(root, "detect_detector")
    random = np.random.default_rng(0)
    one, two, last = (random.integers(0, 256, (n, 128, 128, 3), np.uint8) for n in (1, 2, 2))
    requests = [
        request(pixels=one),
        request(pixels=one[:, :64]),
        request(pixels=two),
        request({"confidence": "high"}, pixels=one),
        request(pixels=last),
    ]
    together = step.execute(requests)
    assert [each.has_error() for each in together] == [False, True, False, True, False]
    for sent, answer in zip(requests[::2], together[::2], strict=True):
        (alone,) = step.execute([sent])
        found, expected = (each.output_tensors()[0].as_numpy() for each in (answer, alone))
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("max_batch", [1, 3])
def test_triton_accepts_the_warm_up_of_its_own_backend(max_batch, triton, tiny_model, tmp_path):
    """The warm-up is run by Triton's core, so it can be tried on the step."""
    usual = {"device": "gpu", "max_batch": max_batch, "instances": 1}
    own = boxcar.build(tiny_model, tmp_path / "own", backend="onnxruntime", **usual)
    root = Repository(boxcar.build(tiny_model, tmp_path / "r", backend="onnxruntime-gpu", **usual))

    def fill(copies, mirror):
        release = copies.detector(root, "detect", 1)
        release.configs[1].model_warmup.extend(read_config(own / "detect_detector").model_warmup)
        mirror.write_detector(release, release.detector)

    python, environment = machines.gpu_providers(tmp_path)
    environment |= {"CUDA_VISIBLE_DEVICES": machines.L4, "PATH": f"{python.parent}:/usr/bin:/bin"}
    with private_triton(triton, fill, environment):
        by_the_step = [max_batch, *range(1, max_batch)]
        assert take_record(tmp_path)[1] == by_the_step * 2
