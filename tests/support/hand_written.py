"""Models as a team writes them without boxcar, and a bare Triton to serve them."""

import subprocess
from contextlib import contextmanager

from benchmarks.fixtures.harness import BOXCAR, free_address
from benchmarks.fixtures.traffic import wait_for

from boxcar.client import control
from boxcar.client.address import Endpoints

_CODE = """\
import numpy as np
import triton_python_backend_utils as pb_utils
{start}

def answer({inputs}):
    {body}


class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            found = answer(**{{each.name(): each.as_numpy() for each in request.inputs()}})
            tensors = [pb_utils.Tensor(name, values) for name, values in found.items()]
            responses.append(pb_utils.InferenceResponse(tensors))
        return responses
"""
_NMS = """\
rows = raw.T
    scores, corners = rows[:, 4:].max(1), rows[:, :2] - rows[:, 2:4] / 2
    boxes = np.hstack([corners, rows[:, 2:4]]).tolist()
    kept = np.array(cv2.dnn.NMSBoxes(boxes, scores.tolist(), 0.25, 0.45), int)
    boxes = np.hstack([corners, corners + rows[:, 2:4]])[kept] * np.tile(scale, 2)
    return {"boxes": boxes, "classes": rows[kept, 4:].argmax(1)}"""


def _ports(kind, tensors):
    """Each tensor is written as `name TYPE [dims]`, and maybe more of its config."""
    fields = (each.split(" ", 2) for each in tensors)
    return "".join(
        f'{kind} {{ name: "{n}" data_type: TYPE_{t} dims: {d} }}\n' for n, t, d in fields
    )


def write_model(folder, inputs, outputs, body, start="", config="", version=1):
    (folder / str(version)).mkdir(parents=True)
    names = ", ".join(f"{each.split()[0]}=None" for each in inputs)
    (folder / f"{version}/model.py").write_text(_CODE.format(start=start, inputs=names, body=body))
    head = 'backend: "python"\ninstance_group { kind: KIND_CPU }\n'
    ports = _ports("input", inputs) + _ports("output", outputs)
    (folder / "config.pbtxt").write_text(head + ports + config)


def write_ensemble(folder, inputs, outputs, *steps):
    """A step is its model, its version, and its maps of inputs and of outputs."""
    (folder / "1").mkdir(parents=True)
    config = 'platform: "ensemble"\n' + _ports("input", inputs) + _ports("output", outputs)
    config += "ensemble_scheduling {\n"
    for model, version, *maps in steps:
        config += f'step {{ model_name: "{model}" model_version: {version}\n'
        for kind, pairs in zip(("input_map", "output_map"), maps, strict=True):
            config += "".join(f'{kind} {{ key: "{k}" value: "{v}" }}\n' for k, v in pairs.items())
        config += "}\n"
    (folder / "config.pbtxt").write_text(config + "}\n")


def write_detector(root, onnx_file):
    """`mine`, around a tiny YOLO. Only its middle step batches, and the first is listed second."""
    image, results = ["raw_image UINT8 [-1]"], ["boxes FP32 [-1, 4]", "classes INT64 [-1]"]
    decode = """picture = cv2.imdecode(raw_image, cv2.IMREAD_COLOR)
    pixels = cv2.dnn.blobFromImage(picture, 1 / 255, (128, 128), swapRB=True)[0]
    return {"pixels": pixels, "scale": np.float32(picture.shape[1::-1]) / 128}"""
    decoded = ["pixels FP32 [3, 128, 128]", "scale FP32 [2]"]
    write_model(root / "decode", image, decoded, decode, "import cv2")
    write_model(
        root / "yolo",
        ["images FP32 [3, 128, 128]"],
        ["output0 FP32 [7, -1]"],
        'return {"output0": session.run(None, {"images": images})[0]}',
        "import os\nos.environ['ORT_DISABLE_TELEMETRY'] = '1'\nimport onnxruntime\n"
        f"session = onnxruntime.InferenceSession({str(onnx_file)!r})",
        "max_batch_size: 4",
    )
    write_model(root / "nms", ["raw FP32 [7, -1]", "scale FP32 [2]"], results, _NMS, "import cv2")
    write_ensemble(
        root / "mine",
        image,
        results,
        ("nms", -1, {"raw": "b", "scale": "s"}, {"boxes": "boxes", "classes": "classes"}),
        ("decode", -1, {"raw_image": "raw_image"}, {"pixels": "a", "scale": "s"}),
        ("yolo", -1, {"images": "a"}, {"output0": "b"}),
    )


@contextmanager
def bare_triton(root):
    http, grpc = free_address(), free_address("grpc")
    flags = [f"--http-port={http.port}", f"--grpc-port={grpc.port}", "--allow-metrics=false"]
    flags += [f"--model-repository={root}"]
    with subprocess.Popen([*BOXCAR, "triton", *flags]) as server:
        try:
            wait_for(lambda: server.poll() is not None or control.port_answers(http), 240)
            control.call(http, "/v2/health/ready")
            yield Endpoints(http, grpc)
        finally:
            server.terminate()
