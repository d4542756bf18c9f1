"""The page's photo, while the models behind it come and go."""

import pytest
from benchmarks.fixtures.harness import free_address
from benchmarks.fixtures.traffic import wait_for
from playwright.sync_api import expect

import boxcar
from boxcar.repository.store import Repository

from tests.support.browser import give
from tests.support.gateways import gateway_on
from tests.support.project import CPU
from tests.support.scenes import encoded, scene

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("triton")]

HIDE = (
    "(hidden) => Object.defineProperty(document, 'hidden', { value: hidden, configurable: true })"
)


@pytest.fixture
def page(browser):
    opened, faults = browser.new_page(), []
    opened.on("pageerror", faults.append)
    yield opened
    opened.close()
    assert not faults


def open_with_a_photo(page, gateway):
    page.goto(gateway.url)
    give(page, encoded(scene()))
    expect(page.locator("#picture .box")).to_have_count(2)


def test_a_restart_with_another_name_takes_the_boxes_away(
    page, tiny_repository, tiny_model, tmp_path
):
    other = boxcar.build(tiny_model, tmp_path / "other", name="other", **CPU)
    port = f"--gateway-port={free_address().port}"
    with gateway_on(tiny_repository, port) as gateway:
        open_with_a_photo(page, gateway)
    with gateway_on(other, port):
        expect(page.locator("#notice")).to_contain_text("detect is no longer served")
        expect(page.locator("#picture .box")).to_have_count(0)
        expect(page.locator("#picture")).to_be_visible()
        for part in ("#found", "#classes", "#version", "#timing"):
            expect(page.locator(part)).to_be_hidden()
        page.select_option("#model", "other")
        expect(page.locator("#picture .box")).to_have_count(2)
        expect(page.locator("#error")).to_be_empty()


@pytest.mark.parametrize("hidden", [False, True], ids=["in sight", "in a hidden tab"])
def test_a_restart_with_a_model_that_is_listed_alike_detects_again(
    hidden, page, tiny_repository, tiny_model, tmp_path
):
    other = boxcar.build(tiny_model, tmp_path / "other", channel_order="bgr", **CPU)
    port, boxes = f"--gateway-port={free_address().port}", page.locator("#picture .box")
    with gateway_on(tiny_repository, port) as gateway:
        open_with_a_photo(page, gateway)
        expect(boxes).to_have_text(["blue 0.70", "red 0.90"])
        listed = gateway.get("/models").json
        page.evaluate(HIDE, hidden)
    with gateway_on(other, port) as gateway:
        assert gateway.get("/models").json == listed
        page.evaluate(HIDE, False)
        expect(boxes).to_have_text(["red 0.70", "blue 0.90"])


def test_no_retry_button_shows_for_a_model_that_is_gone(page, own_repository, tiny_model):
    boxcar.build(tiny_model, own_repository, name="other", **CPU)
    with gateway_on(own_repository) as gateway:
        open_with_a_photo(page, gateway)
        page.route("**/detect?*", lambda route: route.abort(), times=1)
        page.fill("#confidence", "0.3")
        expect(page.locator("#retry")).to_be_visible()
        Repository(own_repository).remove("detect")
        expect(page.locator("#error")).to_contain_text("detect is no longer served")
        expect(page.locator("#retry")).to_be_hidden()

        give(page, encoded(scene(128, 128), "JPEG"))
        expect(page.locator("#picture img")).to_have_js_property("naturalWidth", 128)
        expect(page.locator("#error")).to_contain_text("detect is no longer served")


def test_the_only_model_is_removed_and_built_again(page, own_repository, tiny_model):
    with gateway_on(own_repository) as gateway:
        open_with_a_photo(page, gateway)
        Repository(own_repository).remove("detect")
        wait_for(lambda: gateway.get("/models").status == 503)
        expect(page.locator("#picture .box")).to_have_count(0)
        page.fill("#confidence", "0.3")
        expect(page.locator("#error")).to_contain_text("served")
        boxcar.build(tiny_model, own_repository, **CPU)
        expect(page.locator("#picture .box")).to_have_count(2)
        expect(page.locator("#version")).to_have_text("detect, version 1")
        expect(page.locator("#error")).to_be_empty()
        expect(page.locator("#notice")).to_be_empty()
