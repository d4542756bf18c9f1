"""The gateway's page, in Chromium."""

import io
import json
import subprocess

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import QUIET, give
from tests.support.gateways import MARKUP, assert_lists
from tests.support.scenes import EXPECTED, encoded, scene


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser, gateway):
    opened, faults, asked = browser.new_page(), [], []
    opened.on("filechooser", lambda _: None)  # listening takes a moment to start
    opened.on("pageerror", faults.append)
    opened.on("dialog", faults.append)
    opened.on("request", lambda request: asked.append(request.url))
    expect.set_options(timeout=20_000)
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
