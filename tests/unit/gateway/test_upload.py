"""Finding the image and the options in a request's body."""

import asyncio

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from boxcar.core.errors import RequestError
from boxcar.gateway.detect_handler import options_in
from boxcar.gateway.upload import FORM_BYTES, Uploads, image_and_fields

FORM = "multipart/form-data; boundary=x"
FILE = (b'name="any"; filename="a.jpg"', b"\xff\xd8\r\n")


def form(*parts):
    each = (b"--x\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts)
    return b"".join(each) + b"--x--\r\n"


@pytest.mark.parametrize(
    ("body", "kind", "expected"),
    [
        (b"\xff\xd8", "application/x-www-form-urlencoded", (b"\xff\xd8", [])),
        (form(FILE, (b'name="iou"', b"0.5")), FORM, (FILE[1], [("iou", "0.5")])),
        (b'\xef\xbb\xbf {"image": "AA\nBB", "iou": 0.5}', "", (b"AA\nBB", [("iou", "0.5")])),
    ],
)
def test_the_ways_to_send_an_image(body, kind, expected):
    assert image_and_fields(body, kind) == expected


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        (b'{"image": ', "", "not valid JSON"),
        (b"[" * 50_000, "", "not valid JSON"),
        (b"[" + b"0," * 70_000, "", "too many values"),
        (b'{"picture": "AA"}', "", "no image"),
        (b'["AA"]', "", "no image"),
        (form(FILE, FILE), FORM, "2 images"),
        (form(FILE)[:-8], FORM, "cut short"),
        (form(*[(b'name="a"', b"1")] * 33), FORM, "more than 32 parts"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_body_names_its_cause(body, kind, cause):
    with pytest.raises(RequestError, match=cause):
        image_and_fields(body, kind)


def read(uploads, chunks, size, limit):
    async def receive():
        return {"type": "http.request", "body": bytes(size)}

    request = Request({"type": "http", "headers": []}, receive)
    try:
        return len(asyncio.run(uploads.read(request, limit, chunks)))
    except HTTPException as refusal:
        return f"{refusal.status_code}"


def test_a_body_that_declares_no_length_is_bounded_too():
    assert read(Uploads(), [], FORM_BYTES + 100, limit=100) == FORM_BYTES + 100
    assert read(Uploads(), [], FORM_BYTES + 101, limit=100) == "413"


def test_uploads_share_a_bound_and_give_their_room_back():
    uploads = Uploads(1000)
    with uploads.holding() as first, uploads.holding() as second:
        assert (read(uploads, first, 600, 100), read(uploads, second, 600, 100)) == (600, "503")
    with uploads.holding() as third:
        assert read(uploads, third, 1000, 100) == 1000


def test_options_are_named_as_people_type_them_and_lists_add_up():
    pairs = [("Max-Detections", "3"), ("classes", "a"), ("classes", "b")]
    assert options_in(pairs, ()) == {"max_detections": "3", "classes": "a,b"}


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [([("priority", "1")], "Unknown option"), ([("iou", "0.1"), ("IoU", "0.2")], "twice")],
)
def test_an_unknown_or_repeated_option_is_refused(pairs, cause):
    with pytest.raises(RequestError, match=cause):
        options_in(pairs, ())
