"""The gateway's page, in Chromium."""

import io
import json
import re
import subprocess
from itertools import combinations

import pytest
from PIL import Image
from playwright.sync_api import expect

import boxcar
from boxcar.repository.store import Repository

from tests.support.browser import give
from tests.support.gateways import MARKUP, assert_lists, gateway_on
from tests.support.project import CPU
from tests.support.scenes import EXPECTED, encoded, scene


@pytest.fixture
def page(browser, gateway):
    opened, faults, asked = browser.new_page(), [], []
    opened.on("filechooser", lambda _: None)  # listening takes a moment to start
    opened.on("pageerror", faults.append)
    opened.on("dialog", faults.append)
    opened.on("request", lambda request: asked.append(request.url))
    opened.goto(gateway.url)
    expect(opened.locator("#curl")).to_contain_text("confidence=0.25")
    yield opened
    opened.close()
    assert not faults
    assert all(url.removeprefix("blob:").startswith((gateway.url, "data:")) for url in asked)


def assert_boxes_frame_their_squares(page, picture):
    """On the screen, each square's colour is inside its box's corners, and not outside."""
    expect(picture.locator(".box")).to_have_count(2)
    picture.scroll_into_view_if_needed()
    places = {
        box.inner_text().split()[0]: box.bounding_box() for box in picture.locator(".box").all()
    }
    picture.locator(".boxes").evaluate("boxes => { boxes.hidden = true; }")
    screen = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    for label, channel in (("red", 0), ("blue", 2)):
        x, y, width, height = (places[label][key] for key in ("x", "y", "width", "height"))
        for inset, coloured in ((5, True), (-5, False)):
            for corner in (
                (x + inset, y + height - inset),
                (x + width - inset, y + height - inset),
            ):
                pixel = screen.getpixel(tuple(map(round, corner)))
                assert (2 * pixel[channel] - sum(pixel) > 100) == coloured, (label, inset, pixel)


@pytest.mark.parametrize(("width", "file_format"), [(1280, "JPEG"), (360, "JPEG"), (1280, "TIFF")])
def test_a_photo_stored_sideways_has_its_boxes_in_place(width, file_format, page):
    page.set_viewport_size({"width": width, "height": 800})
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = scene(192, 256, [("red", 230, (0, 0, 64, 64)), ("blue", 180, (64, 128, 128, 192))])
    options = {"quality": 98} if file_format == "JPEG" else {}
    give(
        page,
        encoded(upright.transpose(Image.Transpose.ROTATE_90), file_format, exif=exif, **options),
    )
    assert_boxes_frame_their_squares(page, page.locator("#picture"))
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_keyboard_does_it_all_and_the_curl_line_gives_the_same(page, program, tmp_path):
    photo = tmp_path / "Zoë's, $(photo); 1.png"
    scene().save(photo)

    def tab_to(selector):
        for _ in range(12):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    def by_curl():
        program("curl")
        line = page.locator("#curl").inner_text()
        return json.loads(
            subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True).stdout
        )

    tab_to("#choose")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(photo)
    expect(page.get_by_role("status")).to_contain_text("2 objects in")
    tab_to("#confidence")
    for _ in range(5):
        page.keyboard.press("PageUp")
    expect(page.locator("#picture .box")).to_have_text(["red 0.90"])
    assert_lists(by_curl(), EXPECTED[:1])
    for _ in range(5):
        page.keyboard.press("PageDown")
    tab_to("[value=blue]")
    page.keyboard.press("Space")
    expect(page.locator("#picture .box")).to_have_text(["blue 0.70"])
    assert_lists(by_curl(), EXPECTED[1:])


def test_labels_stay_text_and_a_bad_paste_says_why(page):
    page.select_option("#model", "odd")
    give(page, encoded(scene()), "paste")
    expect(page.locator("#classes label")).to_have_text([MARKUP[0], MARKUP[2]])
    expect(page.locator("#picture .box").last).to_contain_text(MARKUP[0])
    assert page.locator("img[src=x]").count() == 0
    give(page, b"%PDF-1.7", "paste")
    expect(page.get_by_role("alert")).to_contain_text("a PDF")
    expect(page.locator("#picture")).to_be_hidden()


def test_streams_show_their_boxes_and_health(page, gateway, rtsp, video):
    card = page.locator("#streams article")
    with rtsp.camera("hall", video, 10) as camera, gateway.stream("hall", source=rtsp.url("hall")):
        expect(card.locator(".seen")).to_have_text("1 red, 1 blue")
        expect(card.locator("h3")).to_have_text("hall running")
        camera.kill()
        expect(card.locator(".problem")).to_contain_text("Cannot read rtsp://***@127.0.0.1")
        expect(card.locator(".health")).to_contain_text("reconnects")
    expect(card).to_have_count(0)


def test_labels_never_overlap_on_a_phone(page):
    page.set_viewport_size({"width": 240, "height": 800})
    cells = [(x, y, x + 64, y + 64) for x in range(0, 256, 64) for y in range(0, 256, 64)]
    give(page, encoded(scene(squares=[("green", 200, cell) for cell in cells])))
    expect(page.locator("#picture .box")).to_have_count(16)
    shown = [each.bounding_box() for each in page.locator("#picture .box span:visible").all()]
    assert len(shown) >= 8
    for a, b in combinations(shown, 2):
        sides = (("x", "width"), ("y", "height"))
        assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in sides)


def test_a_503_keeps_the_photo_and_shows_a_retry_button(page):
    held, error = [], page.locator("#error")
    page.route("**/detect?*", held.append, times=2)
    for _ in range(2):
        give(page, encoded(scene()))
        expect(page.get_by_role("status")).to_have_text("Detecting…")
        expect(error).to_have_text("")
        while not held:
            page.wait_for_timeout(20)
        held.pop().fulfill(status=503, json={"error": "Overloaded."})
        expect(error).to_have_text("Overloaded.")
        expect(page.locator("#picture")).to_be_visible()
    page.click("#retry")
    expect(page.locator("#picture .box")).to_have_count(2)


def test_a_file_that_cannot_be_read_is_not_blamed_on_the_server(page, photo):
    keep = "(event) => { window.kept = event.target.files[0]; }"
    page.evaluate(f"addEventListener('change', {keep}, true)")
    page.set_input_files("#file", photo)
    expect(page.locator("#picture .box")).to_have_count(2)
    photo.unlink()
    page.evaluate("""() => {
      const files = new DataTransfer();
      files.items.add(window.kept);
      dispatchEvent(new DragEvent("drop", { dataTransfer: files }));
    }""")
    expect(page.locator("#error")).to_contain_text("cannot be read on your device")


def test_a_photo_has_its_times(page):
    give(page, encoded(scene()))
    expect(page.locator("#timing")).to_have_text(re.compile(r"in \d+ ms, \d+ of them in Triton"))


def test_a_json_file_is_refused_as_no_image(page):
    give(page, b'{"images": [], "annotations": []}', name="labels.json")
    expect(page.locator("#error")).to_contain_text("not an image")


def test_the_controls_outlast_a_switch_of_model(page):
    give(page, encoded(scene(squares=[("green", 230, (0, 0, 64, 64))])))
    page.check("[value=green]")
    page.fill("#confidence", "0.6")
    page.select_option("#model", "odd")
    expect(page.locator("#curl")).to_contain_text("/odd/detect?confidence=0.6&classes=green")


def test_the_api_page_takes_the_key_and_resolves_every_reference(page, gateway):
    text = gateway.get("/openapi.json").body.decode()
    schemas = json.loads(text)["components"]["schemas"]
    assert {part.partition('"')[0] for part in text.split('"$ref":"')[1:]} <= {
        f"#/components/schemas/{name}" for name in schemas
    }
    page.goto(f"{gateway.url}/docs")
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()


@pytest.mark.thorough
def test_a_zone_drawn_on_the_page_gives_an_event_and_outlasts_faults(
    triton, browser, own_repository, tiny_model, rtsp, video, tmp_path
):
    page, overlay = browser.new_page(), f"--streams-overlay={tmp_path}/changes.json"
    card, editor = page.locator("#streams article"), page.locator("#editor")
    with rtsp.camera("lobby", video, 5), gateway_on(own_repository, overlay) as gateway:
        gateway.call("PUT", "/streams/lobby", {"source": rtsp.url("lobby"), "max_fps": 3})
        page.goto(gateway.url)
        expect(card.locator(".seen")).to_have_text("1 red, 1 blue")
        card.get_by_text("Zones and lines").click()
        editor.get_by_label("Keep a snapshot").check()
        editor.get_by_text("New zone").click()
        area = editor.locator(".picture").bounding_box()
        at = lambda x, y: (area["x"] + x * area["width"], area["y"] + y * area["height"])  # noqa: E731
        for corner in ((0.45, 0.45), (0.9, 0.45), (0.5, 0.5)):
            page.mouse.click(*at(*corner))
        page.mouse.down()
        page.mouse.move(*at(0.6, 0.95))
        page.mouse.up()
        editor.get_by_label("Name").fill(MARKUP[0])
        editor.get_by_text("Save").click()
        expect(editor.locator("#places button")).to_have_text([MARKUP[0]])
        editor.get_by_text("Close").click()
        expect(card.locator(".recent li")).to_contain_text([f"entered {MARKUP[0]}"])
        expect(card.locator(".recent li")).to_contain_text(["blue #"])
        card.locator(".recent img").scroll_into_view_if_needed()
        expect(card.locator(".recent img")).to_have_js_property("naturalWidth", 256)

        boxcar.build(tiny_model, own_repository, name="new", class_confidence="red=0.7", **CPU)
        page.select_option("#model", "new")
        expect(page.locator("#own-settings")).to_contain_text("red 0.7")

        expect(page.locator("#version")).to_have_text("new, version 1")
        boxcar.build(tiny_model, own_repository, name="new", stage=True, **CPU)
        page.select_option("#model", "new.staged")
        Repository(own_repository).promote("new", 2, 1)
        expect(page.locator("#notice")).to_contain_text("new now serves version 2")
        expect(page.locator("#version")).to_have_text("new, version 2")
        Repository(own_repository).remove("new")
        expect(page.locator("#notice")).to_contain_text("new is no longer served")
        page.select_option("#model", "detect")

        gateway.process().suspend()
        expect(page.locator("#notice")).to_contain_text("does not answer")
        expect(card.locator("h3")).to_have_text("lobby unknown")
        expect(card.locator(".last-seen")).to_contain_text("seconds ago")
        gateway.process().kill()
        expect(card.locator("h3")).to_have_text("lobby running")
        expect(page.locator("#notice")).to_be_empty()
        expect(card.locator(".counts")).to_have_text(f"{MARKUP[0]}: 1 now, 2 entered")
        expect(card.locator(".recent li").nth(1)).to_contain_text("cut short")
        (zone,) = gateway.get("/streams/lobby").json["zones"].values()
        assert zone["polygon"][2] == pytest.approx([0.6, 0.95], abs=0.01)

        with gateway.served.unsupervised():
            gateway.served.process_of("tritonserver").kill()
            expect(card.locator(".problem")).to_contain_text("is not answering")
            card.get_by_text("Pause").click()
            expect(card.locator("h3")).to_have_text("lobby paused")
    page.close()
