"""JSON, DeepStack's API, tiles, CORS and request ids."""

import base64
import json
import subprocess

import pytest
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.support.gateways import assert_lists, gateway_on
from tests.support.in_process import error_line, run
from tests.support.scenes import EXPECTED, IMAGE, encoded, scene

KEY, SITE = "s3cret-key", "https://app.example"
BASE64 = base64.b64encode(IMAGE).decode()


@pytest.fixture(scope="module")
def keyed(triton, tiny_repository, tmp_path_factory):
    flags = (f"--api-key={KEY}", "--cors-origin=HTTPS://App.Example:443/", "--log-format=json")
    overlay = f"--streams-overlay={tmp_path_factory.mktemp('keyed')}/changes.json"
    with gateway_on(tiny_repository, *flags, overlay) as running:
        running.headers = {"X-API-Key": KEY}
        yield running


@pytest.mark.parametrize(
    "image",
    [BASE64, f"data:image/png;base64,{BASE64}", base64.encodebytes(IMAGE).decode()],
    ids=len,
)
def test_json(image, keyed):
    body = {"image": image, "classes": ["blue"], "class_confidence": {"blue": 0.5}, "iou": None}
    assert_lists(keyed.call("POST", "/detect", body).json, EXPECTED[1:])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"image": "http://127.0.0.1:9/a.jpg"}, "a URL"),
        ({"image": BASE64, "confidance": 1}, "Unknown option"),
        ({"image": BASE64, "classes": "\ud800"}, "unknown class"),
        ({"image": BASE64, "tile": 10}, "64 or more"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_json(body, message, keyed):
    assert message in keyed.call("POST", "/detect", body).refused(400)


def deepstack(gateway, photo, *fields, route="detection"):
    form = [f"-F{field}" for field in (f"image=@{photo};filename=image", *fields)]
    url = f"{gateway.url}/v1/vision/{route}"
    printed = subprocess.check_output(
        ["curl", "-sS", "--noproxy", "*", "-w%{http_code}", *form, url]
    )
    return int(printed[-3:]), json.loads(printed[:-3])


def test_deepstack(keyed, photo):
    status, reply = deepstack(keyed, photo, f"api_key={KEY}", "min_confidence=0.8", "other=1")
    assert (status, reply["success"]) == (200, True)
    (found,) = reply["predictions"]
    assert found.pop("confidence") == pytest.approx(0.9, abs=0.01)
    assert json.dumps(found) == json.dumps(
        {"label": "red", "x_min": 64, "y_min": 0, "x_max": 128, "y_max": 64}
    )
    _, named = deepstack(keyed, photo, f"api_key={KEY}", route="custom/detect?classes=blue")
    assert [each["label"] for each in named["predictions"]] == ["blue"]


@pytest.mark.parametrize("route", ["detection", "custom/none"])
@pytest.mark.parametrize("fields", [[], ["api_key="], ["api_key=wrong"]], ids=str)
def test_deepstack_needs_the_key(fields, route, keyed, photo):
    status, reply = deepstack(keyed, photo, *fields, route=route)
    assert (status, reply["success"], "predictions" in reply) == (401, False, False)


def test_tiles_find_what_the_command_finds(keyed, tmp_path):
    picture = scene(
        1024, 1024, [("red", 230, (0, 0, 64, 64)), ("blue", 180, (960, 960, 1024, 1024))]
    )
    picture.save(tmp_path / "wide.png")
    done = run("detect", tmp_path / "wide.png", "--tile=256", "--json", "--url", keyed.served.url)
    tiled = keyed.call("POST", "/detect?tile=256", encoded(picture)).json
    assert tiled == json.loads(done.stdout)[0]["detections"]
    assert len(tiled) > len(keyed.call("POST", "/detect", encoded(picture)).json)
    assert "limit is 256" in keyed.call("POST", "/detect?tile=64", encoded(picture)).refused(400)


def test_only_listed_sites_may_call(keyed):
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-api-key",
    }
    for site, allowed in ((SITE, SITE), ("https://app.example.evil.example", None)):
        preflight = keyed.call(
            "OPTIONS", "/detect", None, asking | {"Origin": site, "X-API-Key": ""}
        )
        reply = keyed.call(
            "POST", "/detect", IMAGE, {"Origin": site, "Sec-Fetch-Site": "cross-site"}
        )
        assert (preflight.status, reply.status) == ((200, 200) if allowed else (400, 403))
        assert reply.headers["Access-Control-Allow-Origin"] == allowed


@pytest.mark.parametrize(("given", "kept"), [("order-17", True), ("", False), ("a b", False)])
def test_a_request_has_an_id_in_its_reply_and_in_the_log(given, kept, keyed):
    reply = keyed.call("POST", "/detect?classes=hidden", IMAGE, {"X-Request-ID": given})
    made = reply.headers["X-Request-ID"]
    assert (made == given) == kept and made

    def logged():  # the ingress logs the refusal too, under the same id
        lines = (json.loads(line) for line in keyed.served.log.splitlines() if made in line)
        return [line for line in lines if line["source"] == "boxcar.gateway"]

    wait_for(logged)
    (line,) = logged()
    assert (line["request_id"], line["path"], line["status"]) == (made, "/detect", 400)


def test_server_timing_has_each_step(keyed):
    header = keyed.call("POST", "/detect", IMAGE).headers["Server-Timing"]
    (name, whole), *parts = (each.split(";dur=") for each in header.split(", "))
    steps = ("preprocess", "detector", "postprocess")
    assert [name, *dict(parts)] == ["triton", *(s + end for s in steps for end in ("_queue", ""))]
    assert 0 < sum(float(ms) for _, ms in parts) <= float(whole) + 0.5


def test_a_wrong_port_is_named(keyed):
    served = keyed.served
    wrong = {
        keyed.url: "is boxcar's gateway",
        served.grpc_url.replace("grpc:", "http:"): "This is the gRPC port",
        str(served.metrics_address): "This is the metrics port",
        served.url.replace("http:", "grpc:"): "No answer from grpc.*Failed parsing HTTP/2",
    }
    for url, message in wrong.items():
        with pytest.raises(boxcar.ServerError, match=message):
            boxcar.Client(url).detect(IMAGE)
    assert "is boxcar's gateway" in error_line(run("status", "--url", keyed.url))
