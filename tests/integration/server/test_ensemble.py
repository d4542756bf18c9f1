"""The public contract, on the real server."""

import base64
import io
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pillow_heif
import pytest
import tritonclient.grpc
import tritonclient.http
from benchmarks.fixtures.harness import alive
from benchmarks.fixtures.matching import agreement, rows_of
from benchmarks.reliability.fuzz_images import mutations
from PIL import Image, ImageOps

import boxcar
from boxcar.client import control, wire
from boxcar.client.statistics import totals_of
from boxcar.client.wire.tensors import detections_in

from tests.support.in_process import run
from tests.support.scenes import EXPECTED, assert_finds, encoded, oriented, scene

INFER = "/v2/models/detect/infer"


@pytest.mark.parametrize("triton_client", [tritonclient.http, tritonclient.grpc])
def test_plain_tritonclient(triton_client, server):
    url = server.url if triton_client is tritonclient.http else server.grpc_url
    image = triton_client.InferInput("image", [1], "BYTES")
    image.set_data_from_numpy(np.array([encoded(scene(300, 200))], object))
    with closing(triton_client.InferenceServerClient(url.partition("//")[2])) as client:
        result = client.infer(
            "detect", [image], parameters={"confidence": 0.0, "max_detections": 2}
        )
        nothing = client.infer("detect", [image], parameters={"confidence": 1})
    shapes = {"boxes": (2, 4), "scores": (2,), "class_ids": (2,), "labels": (2,), "size": (2,)}
    assert {name: result.as_numpy(name).shape for name in shapes} == shapes
    assert [result.as_numpy(name).dtype.str for name in shapes] == [
        "<f4",
        "<f4",
        "<i4",
        "|O",
        "<i4",
    ]
    assert result.as_numpy("size").tolist() == [300, 200]
    assert nothing.as_numpy("boxes").shape == (0, 4)


def test_json_with_base64(server):
    data = base64.encodebytes(encoded(scene())).decode()
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [data]}
    reply = control.call(
        server.address, INFER, {"inputs": [tensor], "parameters": {"classes": "Blue"}}
    )
    outputs = {output["name"]: output["data"] for output in reply["outputs"]}
    assert (outputs["labels"], outputs["boxes"]) == (["blue"], list(EXPECTED[1][2]))


def test_raw_upload_takes_options_as_headers(server):
    headers = {"Inference-Header-Content-Length": 0, "Boxcar-Classes": "blue"}
    with closing(wire.HttpConnection(server.address)) as connection:
        reply = connection.send(wire.http_request(server.address, INFER, encoded(scene()), headers))
        assert wire.output_tensors(reply.checked())["labels"].content[4:] == b"blue"
        assert connection.send(wire.http_request(server.address, INFER, b"", headers)).status == 400


def test_60_mb_with_curls_default_content_type(server, program, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (4000, 5000, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "big.bmp")
    command = [program("curl"), "-sS", "-o", "/dev/null", "-w", "%{http_code}", server.url + INFER]
    command += ["-H", "Inference-Header-Content-Length: 0", "--data-binary", f"@{tmp_path}/big.bmp"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "200"


@pytest.mark.parametrize("size", [(1, 1), (1, 2000), (2000, 1), (8000, 6000)])
def test_any_size(client, size):
    found = client.detect(encoded(scene(*size, []), "JPEG"))
    assert (found.size, len(found)) == (size, 0)


def test_blank_returns_its_input(server):
    tensor = {"name": "INPUT", "datatype": "BYTES", "shape": [2], "data": ["a", "é"]}
    reply = control.call(server.address, "/v2/models/blank/infer", {"inputs": [tensor]})
    assert reply["outputs"] == [tensor | {"name": "OUTPUT"}]


def test_mutated_images_get_an_answer_or_a_400(server):
    before = server.descendants()
    with closing(wire.HttpConnection(server.address)) as connection:
        requests = (wire.image_request(server.address, "detect", data) for data in mutations(1000))
        assert {connection.send(request).status for request in requests} == {200, 400}
    assert alive(before) == before


@pytest.mark.parametrize(
    "path",
    [
        "repository/models/detect/unload",
        "logging",
        "trace/setting",
        "systemsharedmemory/unregister",
    ],
)
def test_control_routes_are_closed(server, path):
    with pytest.raises(boxcar.BoxcarError, match="restricted"):
        control.call(server.address, f"/v2/{path}", {})


def test_control_is_closed_over_grpc_too(server):
    with (
        closing(
            tritonclient.grpc.InferenceServerClient(server.grpc_url.partition("//")[2])
        ) as client,
        pytest.raises(tritonclient.grpc.InferenceServerException, match="PERMISSION_DENIED"),
    ):
        client.unload_model("detect")


def test_status(server, client, photo):
    client.detect(photo)
    shown = json.loads(run("status", "--url", server.url, "--check", "--json").stdout)
    (detector,) = [model for model in shown["models"] if model["name"] == "detect_detector"]
    assert (detector["version"], detector["mean_batch"] >= 1, detector["compute_ms"] > 0) == (
        1,
        True,
        True,
    )
    assert "mean batch" in run("status", "--url", server.url).stdout


@pytest.mark.thorough
@pytest.mark.parametrize("orientations", [[1, 6], [2, 3, 4, 5, 7, 8]])
def test_a_photo_in_every_format_and_orientation(orientations, trained_server, shared):
    client = boxcar.Client(trained_server.url, "nano_v8")
    photo = Image.open(shared / "data/coco/images/000000000139.jpg")
    lossless = {"PNG": {}, "TIFF": {}, "WEBP": {"lossless": True, "method": 0}}
    lossy = {"JPEG": {"quality": 95}, "AVIF": {"quality": 95, "speed": 10}}
    lossy["HEIF"] = {"quality": 80, "enc_params": {"preset": "ultrafast"}}
    pillow_heif.register_heif_opener()
    files = [
        (name, oriented(photo, n, name, **options))
        for name, options in (lossless | lossy).items()
        for n in orientations
    ]
    for name, data in [*files, ("BMP", encoded(photo, "BMP")), ("GIF", encoded(photo, "GIF"))]:
        # Saving with loss changes the picture, so there the clean one is what Pillow reads back.
        exact = name in (*lossless, "BMP")
        clean = photo if exact else ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        assert np.abs(np.asarray(clean.convert("RGB"), int) - np.asarray(photo)).mean() < 8
        ours, theirs = ({"": rows_of(client.detect(each))} for each in (data, encoded(clean)))
        matched, total = agreement(ours, theirs, 1e-4, 0.01)
        assert matched == total > 10, name


@pytest.mark.thorough
@pytest.mark.parametrize("trained", [False, True])
def test_sixteen_clients_get_what_they_would_alone(trained, request):
    served = request.getfixturevalue("trained_server" if trained else "server")
    name = "nano_v8" if trained else "detect"
    if trained:
        paths = sorted((request.getfixturevalue("shared") / "data/coco/images").iterdir())
        images = [path.read_bytes() for path in paths[:60]]
    else:
        images = [encoded(scene(200 + 13 * n, 420 - 7 * n), "JPEG") for n in range(30)]
    choices = [{}, {"confidence": 0.05, "iou": 0.3}, {"classes": "0,2"}, {"max_detections": 1}]
    choices += [{"agnostic_nms": True, "class_confidence": "0=0.01"}]
    pick = random.Random(0)
    jobs = [(pick.choice(images), pick.choice(choices), pick.random() < 0.15) for _ in range(128)]
    requests = [
        wire.image_request(
            served.address, name, image[: len(image) // 2] if cut else image, options
        )
        for image, options, cut in jobs
    ]

    def send_all(share):
        with closing(wire.HttpConnection(served.address)) as connection:
            return [connection.send(each) for each in share]

    alone = send_all(requests)
    before = totals_of(served.address, f"{name}_detector")
    with ThreadPoolExecutor(16) as pool:
        shares = pool.map(send_all, [requests[n : n + 8] for n in range(0, 128, 8)])
        together = [reply for share in shares for reply in share]
    assert (totals_of(served.address, f"{name}_detector") - before).mean_batch > 1
    assert [reply.status for reply in together] == [400 if cut else 200 for _, _, cut in jobs]
    for first, second in zip(alone, together, strict=True):
        if first.status == 200:
            assert_same_objects(*(detections_in(wire.output_tensors(r)) for r in (first, second)))


def assert_same_objects(first, second):
    """A shape may move to a graph that was compiled for it, which rounds differently."""
    assert (first.size, sorted(first.labels)) == (second.size, sorted(second.labels))
    assert np.allclose(first.scores, second.scores, rtol=0, atol=1e-4)
    near = (abs(first.boxes[:, None] - second.boxes) < 0.01).all(axis=2)
    near &= first.class_ids[:, None] == second.class_ids
    assert near.any(axis=0).all()
    assert near.any(axis=1).all()


def test_finds_the_squares(client, photo):
    assert_finds(client.detect(photo))
