"""Triton's own clients and routes, through the ingress."""

import json
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.own_models import write_scale
from benchmarks.fixtures.traffic import wait_for
from tritonclient.utils import InferenceServerException

import boxcar
from boxcar.client import control

from tests.support.gateways import serving, wait_for_more
from tests.support.in_process import error_line, run
from tests.support.scenes import IMAGE, assert_finds

both = pytest.mark.parametrize("api", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])


def connect(api, served):
    address = served.address if api is tritonclient.http else served.grpc_address
    return closing(api.InferenceServerClient(address.authority))


def image(api, data=IMAGE):
    return [api.InferInput("image", [1], "BYTES").set_data_from_numpy(np.array([data], object))]


def numbers(api, *values, **options):
    tensor = api.InferInput("x", [len(values)], "FP32")
    return [tensor.set_data_from_numpy(np.array(values, np.float32), **options)]


@contextmanager
def stream_to(served, **options):
    """Gives a call that sends, and one that returns the next result or error."""
    replies = queue.Queue()
    with connect(tritonclient.grpc, served) as client:
        client.start_stream(lambda result, error: replies.put(error or result), **options)
        yield client.async_stream_infer, lambda: replies.get(timeout=30)


@both
def test_the_routes_that_perf_analyzer_reads(api, with_own_models):
    options = {"as_json": True} if api is tritonclient.grpc else {}
    with connect(api, with_own_models) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("detect")
        try:
            assert not client.is_model_ready("absent")
        except InferenceServerException as error:  # as newer releases of Triton answer over gRPC
            assert error.status() == "StatusCode.NOT_FOUND"
        assert "statistics" in client.get_server_metadata(**options)["extensions"]
        assert client.get_model_metadata("scale", "1", **options)["inputs"][0]["name"] == "x"
        assert "ensemble_scheduling" in str(client.get_model_config("detect", **options))
        (steps,) = client.get_inference_statistics("detect_detector", **options)["model_stats"]
        assert int(steps["inference_count"]) > 0


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
@both
def test_compression(api, algorithm, with_own_models):
    names = ["compression_algorithm"]
    if api is tritonclient.http:
        names = ["request_compression_algorithm", "response_compression_algorithm"]
    options, many = dict.fromkeys(names, algorithm), np.arange(1_000_000)
    with connect(api, with_own_models) as client:
        found = client.infer("detect", image(api), **options)
        doubled = client.infer("scale", numbers(api, *many), **options)
    assert found.as_numpy("labels").tolist() == [b"red", b"blue"]
    np.testing.assert_array_equal(doubled.as_numpy("y"), 2 * many)


def test_numbers_as_json(with_own_models):
    api, many = tritonclient.http, np.arange(300_000)
    with connect(api, with_own_models) as client:
        doubled = client.infer("scale", numbers(api, *many, binary_data=False))
    np.testing.assert_array_equal(doubled.as_numpy("y"), 2 * many)


@both
def test_classification_of_an_own_model(api, with_own_models):
    with connect(api, with_own_models) as client:
        best = [api.InferRequestedOutput("y", class_count=1)]
        assert client.infer("scale", numbers(api, 1, 4, 2), outputs=best).as_numpy("y") == [
            b"8.000000:1"
        ]


def test_a_stream_answers_in_order_and_goes_on_after_an_error(with_own_models):
    api = tritonclient.grpc
    with stream_to(with_own_models) as (send, reply):
        for number in range(100):
            send(
                "detect", image(api, b"no image" if number == 7 else IMAGE), request_id=str(number)
            )
        replies = [reply() for _ in range(100)]
    assert "not an image" in str(replies.pop(7))
    assert [int(each.get_response().id) for each in replies] == [n for n in range(100) if n != 7]
    assert {len(each.as_numpy("boxes")) for each in replies} == {2}


@pytest.mark.parametrize(
    ("model", "status"), [("detect", "INVALID_ARGUMENT"), ("scale", "INTERNAL")]
)
def test_a_stream_can_ask_to_end_at_an_error(model, status, with_own_models):
    with stream_to(with_own_models, headers={"triton_grpc_error": "true"}) as (send, reply):
        send(model, image(tritonclient.grpc, b"no image"))
        assert reply().status() == f"StatusCode.{status}"


def test_a_decoupled_model_streams_over_grpc_and_http(with_own_models):
    with stream_to(with_own_models) as (send, reply):
        send("spread", numbers(tritonclient.grpc, 1, 2, 3))
        assert [reply().as_numpy("y").item() for _ in range(3)] == [1, 2, 3]
    path = "/v2/models/spread/generate_stream"
    events = control.exchange(with_own_models.address, path, {"x": [1.0, 2.0, 3.0]})
    assert [json.loads(each)["y"] for each in events.split(b"data: ")[1:]] == [1, 2, 3]


def test_an_own_model_is_reloaded_when_it_changes(with_own_models):
    def scaled():
        tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
        reply = control.call(
            with_own_models.address, "/v2/models/later/infer", {"inputs": [tensor]}
        )
        return reply["outputs"][0]["data"]

    root, served = with_own_models.root, with_own_models
    write_scale(root, 3, "later")
    wait_for(lambda: "Serving your model later" in served.log)
    assert scaled() == [3]
    write_scale(root, 5, "later")
    wait_for(lambda: scaled() == [5])  # and no request fails meanwhile
    (root / "later/1/model.py").write_text("not Python")
    wait_for(lambda: "Its earlier copy goes on serving" in served.log)
    assert scaled() == [5]
    shutil.rmtree(root / "later")
    wait_for(lambda: "later was removed" in served.log)


def test_the_key_guards_both_ports_and_the_gateway_has_it(
    triton, tiny_repository, video, tmp_path, photo
):
    streams = [{"id": "clip", "source": str(video), "max_fps": 2}]
    with serving(tiny_repository, tmp_path, streams, "--inference-key=s3cret") as gateway:
        served = gateway.served
        for api in (tritonclient.http, tritonclient.grpc):
            with connect(api, served) as client:
                assert client.is_server_ready()
                for headers in (None, {"authorization": "Bearer s3cre"}, {"x-api-key": ""}):
                    with pytest.raises(InferenceServerException, match="valid key"):
                        client.infer("detect", image(api), headers=headers)
                with pytest.raises(InferenceServerException, match="valid key"):
                    client.get_model_config("detect")
                for headers in ({"authorization": "Bearer s3cret"}, {"x-api-key": "s3cret"}):
                    assert len(
                        client.infer("detect", image(api), headers=headers).as_numpy("boxes")
                    )
        assert gateway.call("POST", "/detect", IMAGE).status == 200
        wait_for_more(gateway, "clip", 1)
        assert "key" in error_line(run("detect", photo, "--url", served.url))
        assert not [p for p in served.descendants() if "s3cret" in " ".join(p.cmdline())]
        assert "s3cret" not in served.log


def test_direct_gives_triton_the_ports(triton, tiny_repository):
    with Served("--repository", tiny_repository, "--direct") as served:
        listening = served.process_of("tritonserver").net_connections()
        assert {each.port for each in served.both} <= {each.laddr.port for each in listening}
        served.process_of("detect_detector").kill()
        wait_for(lambda: "serving again" in served.log)
        for url in (served.url, served.grpc_url):
            assert_finds(boxcar.Client(url).detect(IMAGE))
        assert served.metric("boxcar_repairs_total") == 1


@pytest.mark.thorough
@pytest.mark.parametrize("max_batch", [1, 2])
def test_with_direct_triton_bounds_the_queue(max_batch, triton, tiny_model, tmp_path, faults):
    settings = {"backend": "onnxruntime", "max_queue": 3, "max_batch": max_batch}
    root = boxcar.build(tiny_model, tmp_path / "models", **settings)
    with (
        Served("--repository", root, "--direct") as served,
        boxcar.Client(served.url, retry_for=0) as client,
        ThreadPoolExecutor(12) as pool,
    ):
        faults.add("detect_detector", "execute", "hold")
        answers = [pool.submit(client.detect, IMAGE) for _ in range(12)]
        wait_for(lambda: sum(each.done() for each in answers) >= 12 - 3 - 2 * max_batch)
        faults.clear()
        refused = [str(each.exception()) for each in answers if each.exception()]
    assert 12 - 3 - 2 * max_batch <= len(refused) <= 12 - 3
    assert all("queue is full" in message for message in refused)
