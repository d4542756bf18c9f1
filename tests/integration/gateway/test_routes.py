"""The gateway's routes, on a real server."""

import io
import json
import re
import shlex
import socket
import subprocess

import pytest
from benchmarks.fixtures.harness import form_request
from PIL import Image

from boxcar.client.wire.http import exchange

from tests.support.gateways import MARKUP, assert_lists
from tests.support.project import ROOT, replaced
from tests.support.scenes import EXPECTED, IMAGE, scene


@pytest.fixture
def curl(program, gateway, photo):
    def ran(words, path="/detect"):
        command = [program("curl"), "-sS", *shlex.split(words), gateway.url + path]
        return json.loads(subprocess.check_output(command, cwd=photo.parent))

    return ran


@pytest.mark.parametrize(
    "words",
    [
        "-F image=@photo.png",
        "-F file=@photo.png",
        "-F image=<photo.png",
        "--data-binary @photo.png",
        "--data-binary @photo.png -H 'Transfer-Encoding: chunked'",
    ],
)
def test_the_ways_to_send_an_image(words, curl):
    assert_lists(curl(words), EXPECTED)


def test_the_readmes_line(gateway, program, tmp_path):
    (line,) = re.findall(r"curl -F .*/detect$", (ROOT / "README.md").read_text(), re.MULTILINE)
    scene().save(tmp_path / "photo.jpg", quality=100, subsampling=0)
    command = [
        program("curl"),
        *shlex.split(replaced(line, "http://127.0.0.1:5000", gateway.url))[1:],
    ]
    assert_lists(json.loads(subprocess.check_output(command, cwd=tmp_path)), EXPECTED, score=0.03)


def test_options_and_models(curl, gateway):
    assert_lists(curl("-F image=@photo.png", "/detect?confidence=0.8"), EXPECTED[:1])
    assert_lists(curl("-F image=@photo.png -F classes=Blue"), EXPECTED[1:])
    assert_lists(curl("-F image=@photo.png", "/detect?classes=blue&classes=red"), EXPECTED)
    assert curl("-F image=@photo.png", "/detect?classes=green") == []
    assert curl("-F image=@photo.png", "/models/odd/detect")[0]["label"] == MARKUP[0]
    first, second = gateway.get("/models").json
    assert (first["name"], first["version"], first["labels"]) == (
        "detect",
        1,
        ["red", "green", "blue"],
    )
    assert (first["defaults"]["confidence"], second["labels"]) == (0.25, list(MARKUP))
    assert (first["precision"], first["runs_on"]) == ("fp32", "ONNX Runtime on the CPU")


def test_the_annotated_picture(gateway):
    asked = gateway.call("POST", "/detect?format=png", IMAGE)
    assert (asked.headers["Content-Type"], asked.headers["Boxcar-Image-Size"]) == (
        "image/png",
        "256x256",
    )
    picture = Image.open(io.BytesIO(asked.body))
    assert picture.getpixel((160, 170)) == scene().getpixel((160, 170))
    assert picture.getpixel((128, 170)) != scene().getpixel((128, 170))
    assert gateway.call("POST", "/detect", IMAGE, {"Accept": "image/jpeg"}).body[:2] == b"\xff\xd8"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/detect", b"", 400, "empty"),
        ("/detect", IMAGE[:200], 400, "truncated"),
        ("/detect?confidence=50", IMAGE, 400, "from 0 to 1"),
        ("/detect?classes=rde", IMAGE, 400, "nearest class is 'red'"),
        ("/detect?iou=0.1&iou=0.2", IMAGE, 400, "twice"),
        ("/detect?binary_data_output=0", IMAGE, 400, "Unknown option"),
        ("/detect?format=gif", IMAGE, 400, "json, jpeg or png"),
        ("/models/cars/detect", IMAGE, 404, "detect, odd"),
        ("/models/detect_detector/detect", IMAGE, 404, "no detector"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_request_names_its_cause(path, body, status, cause, gateway):
    assert cause in gateway.call("POST", path, body).refused(status)


def test_bad_forms(curl, gateway):
    assert "2 images" in curl("-F image=@photo.png -F other=@photo.png")["error"]
    assert "write @ before the name" in curl("-F image=photo.png")["error"]
    assert "0 images" in curl("-F confidence=0.5")["error"]
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        reply = gateway.call("POST", "/detect", IMAGE, {"Content-Type": kind})
        assert "damaged or cut short" in reply.refused(400)


@pytest.mark.parametrize("declared", [True, False])
def test_the_body_limit_holds_before_the_body_ends(declared, gateway):
    framing = b"Content-Length: 999000000" if declared else b"Transfer-Encoding: chunked"
    start = b"" if declared else b"%x\r\n%b" % (900_000_000, bytes(2_066_000))
    with socket.create_connection(("127.0.0.1", gateway.address.port), 10) as connection:
        head = b"POST /detect HTTP/1.1\r\nHost: localhost\r\n%b\r\n\r\n" % framing
        reply = exchange(connection, head + start)
    assert reply.status == 413 and b"2,000,000 bytes" in reply.body and reply.closes


def test_an_abandoned_upload_harms_nobody(gateway):
    with socket.create_connection(("127.0.0.1", gateway.address.port), 10) as connection:
        connection.sendall(form_request(gateway.address, "/detect", IMAGE)[:-100])
        assert_lists(gateway.call("POST", "/detect", IMAGE).json, EXPECTED)
    assert gateway.get("/live").status == 200
    assert "Traceback" not in gateway.served.log


def test_openapi_describes_every_route_and_its_page_loads_nothing_from_elsewhere(gateway):
    paths = gateway.get("/openapi.json").json["paths"]
    assert set(paths) == {
        *("/detect", "/models/{name}/detect", "/models", "/ready", "/live"),
        *("/streams", "/streams/{id}", "/events", "/metrics"),
        *("/streams/{id}/events", "/streams/{id}/counts", "/snapshots/{name}"),
        *("/streams/{id}/replay", "/streams/{id}/picture", "/events/search", "/events/streams"),
        *("/v1/vision/detection", "/v1/vision/custom/{name}"),
    }
    named = {each["name"] for each in paths["/models/{name}/detect"]["post"]["parameters"]}
    assert named == {"name", "format", "tile", *gateway.get("/models").json[0]["defaults"]}
    links = re.findall(r'(?:src|href)="([^"]+)"', gateway.get("/docs").body.decode())
    assert links and all(link[0] == "/" and gateway.get(link).status == 200 for link in links)
