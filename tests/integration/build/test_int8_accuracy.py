import json

import pytest

import boxcar

from tests.support.in_process import run

pytestmark = pytest.mark.thorough


def test_trained_weights_lose_at_most_one_point_of_ap(triton, shared, tmp_path):
    data, ports = shared / "data", {"http_port": 0, "grpc_port": 0, "metrics_port": 0}
    int8 = {"precision": "int8", "calibration": data / "calibration"}
    coco = (f"--annotations={data}/coco/instances.json", f"--images={data}/coco/images")
    with boxcar.serve(shared / "models/nano_v8.onnx", **int8, **ports) as server:
        done = run("eval", "--url", server.url, *coco, "--json")
    (found,) = json.loads(done.stdout)["models"]
    assert found["AP"] >= 31.67 - 1
