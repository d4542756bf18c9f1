"""The steps on the stubs, and the stubs against the real server."""

import json
import shutil

import contract
import numpy as np
import pytest
import triton_python_backend_utils as pb_utils

import boxcar
from boxcar.client import control
from boxcar.core.cores import cgroup_quotas
from boxcar.core.errors import OverloadedError
from boxcar.core.geometry import Geometry
from boxcar.core.manifest import Batching
from boxcar.server.private import blank_models, private_triton
from boxcar.steps.admission import Admission
from boxcar.steps.triton_server import metrics_address
from tests.support.in_process import detect, load_step, request
from tests.support.scenes import EXPECTED, assert_finds, encoded, scene
from tests.support.tiny_models import FAMILY_MODELS


def test_the_stubs_behave_as_the_real_module_does(triton):
    def fill(mirror):
        blank_models(mirror)
        shutil.copyfile(contract.__file__, mirror.root / "blank/1/model.py")

    parameters = {"text": "é", "whole": 3, "fraction": 0.25, "truth": True}
    tensor = {"name": "INPUT", "datatype": "BYTES", "shape": [1], "data": ["hello"]}
    with private_triton(triton, fill) as ports:
        body = {"inputs": [tensor], "parameters": parameters}
        reply = control.call(ports.address("http", ports.http), "/v2/models/blank/infer", body)
    on_stubs = contract.observe(request(parameters, INPUT=np.array([b"hello"], object)))
    assert json.loads(reply["outputs"][0]["data"][0]) == on_stubs


def test_all_three_steps(tiny_repository):
    assert_finds(detect(tiny_repository, encoded(scene())))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"confidence": 0.8}, EXPECTED[:1]),
        ({"classes": "blue", "max_detections": 1}, EXPECTED[1:]),  # the cut comes last
        ({"confidence": 0.95, "class_confidence": "blue=0.5"}, EXPECTED[1:]),
        ({"class_confidence": "red=0.95"}, EXPECTED[1:]),
        ({"confidence": 1}, []),
    ],
)
def test_options(tiny_repository, options, expected):
    assert_finds(detect(tiny_repository, encoded(scene()), **options), expected)


def test_a_thin_image_has_fewer_anchors_than_candidates(tiny_repository):
    found = detect(tiny_repository, encoded(scene(1, 2000, [])), confidence=0)
    assert found.size == (1, 2000)
    assert (found.scores >= 0).all()


def postprocessed(root, rows, **options):
    step = load_step(root, "detect_postprocess")
    tensors = {
        "candidates": np.array([rows], np.float32),
        "geometry": Geometry(1, 1, 0, 10, 50, 50).to_array(),
    }
    (response,) = step.execute([request(options, **tensors)])
    step.finalize()
    return {tensor.name(): tensor.as_numpy().tolist() for tensor in response.output_tensors()}


def test_nms_options(tiny_repository):
    rows = [[0, 10, 20, 30, 0.9, 0], [0, 10, 20, 30, 0.8, 1], [0, 10, 20, 22, 0.7, 0]]
    assert postprocessed(tiny_repository, rows)["class_ids"] == [0, 1, 0]
    assert postprocessed(tiny_repository, rows, iou=0.5)["class_ids"] == [0, 1]
    assert postprocessed(tiny_repository, rows, iou=0.5, agnostic_nms=True)["class_ids"] == [0]


@pytest.mark.parametrize("family", ["ultralytics", "detr"], ids=["with NMS", "without"])
def test_classes_with_one_name_are_one_class(family, tmp_path):
    (tmp_path / "names.txt").write_text("car\nperson\ncar")
    model = FAMILY_MODELS[family](tmp_path / "m.onnx")
    root = boxcar.build(model, tmp_path / "r", labels=tmp_path / "names.txt", backend="onnxruntime")
    box, elsewhere = [0, 10, 20, 30], [30, 10, 50, 30]
    rows = [[*box, 0.9, 2], [*box, 0.8, 0], [*box, 0.7, 1], [*elsewhere, 0.6, 0]]
    assert postprocessed(root, rows)["class_ids"] == [2, 1, 0]


def test_odd_candidates(tiny_repository):
    in_padding, not_a_box = [0, 0, 9, 9, 0.9, 0], [np.nan, 0, 9, 19, 0.8, 0]
    found = postprocessed(
        tiny_repository, [in_padding, not_a_box, [-5, 20, 99, 30, 0.7, 7]], confidence=0.7
    )
    assert (found["boxes"], found["labels"]) == ([[0, 10, 50, 20]], [b"7"])


def test_one_failure_leaves_the_rest_of_its_batch_alone(tiny_repository):
    step = load_step(tiny_repository, "detect_detector")
    shapes = [(1, 64, 128, 3), (1, 4, 4, 3), (1, 999, 32, 3), (2, 128, 96, 3)]
    responses = step.execute([request(pixels=np.zeros(shape, np.uint8)) for shape in shapes])
    step.finalize()
    codes = [response.has_error() and response.error().code() for response in responses]
    assert codes == [False, pb_utils.TritonError.INTERNAL, pb_utils.TritonError.INVALID_ARG, False]
    assert len(responses[3].output_tensors()[0].as_numpy()) == 2


class Queues:
    """Stands in for the clock and the metrics port."""

    def __init__(self, lengths):
        self.lengths, self.now, self.readings = lengths, 0.0, 0
        self.admission = Admission(Batching(4, 0, 10, 1, 2, 1), self.read, lambda: self.now)

    def read(self):
        self.readings += 1
        return self.lengths

    def offer(self, count):
        admitted = 0
        for _ in range(count):
            self.now += 0.001
            try:
                with self.admission.admitted():
                    admitted += 1
            except OverloadedError:
                pass
        return admitted


def test_admission_reads_rarely_while_there_is_room():
    queues = Queues((0, 0))
    assert (queues.offer(20), queues.readings) == (20, 4)


def test_admission_refuses_while_later_queues_are_full_and_then_recovers():
    queues = Queues((0, 10))
    assert (queues.offer(20), queues.readings) == (0, 1)
    queues.lengths, queues.now = (0, 0), 1
    assert queues.offer(3) == 3


def test_admission_sheds_its_share_of_a_long_first_queue():
    assert Queues((30, 0)).offer(13) == 3


def test_admission_holds_later_queues_to_their_bytes():
    batching = Batching(4, 0, 10, 1, 2, 1, max_queue_bytes=3000)
    admission = Admission(batching, lambda: (0, 3), input_bytes=1000)
    with pytest.raises(OverloadedError), admission.admitted():
        pass


def test_admission_is_open_without_metrics():
    assert Queues(None).offer(100) == 100


@pytest.mark.parametrize(
    ("flags", "address"),
    [
        ("", ("127.0.0.1", 8002)),
        ("--disable-auto-complete-config --metrics-port 9 --http-address=ipv6:::", ("::1", 9)),
        ("--metrics-address=127.0.0.2 --http-address=127.0.0.3", ("127.0.0.2", 8002)),
    ],
)
def test_metrics_address(flags, address):
    assert metrics_address("\0".join(["tritonserver", *flags.split(), ""])) == address


def test_cgroup_quotas(tmp_path):
    files = {
        "self": "0::/pod/box\n4:cpu,cpuacct:/\n3:memory:/\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/box/cpu.max": "max 100000\n",
        "cpu/cpu.cfs_quota_us": "400000\n",
        "cpu/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path / "self", tmp_path)) == [2.5, 4]
