"""The examples that the gateway's /docs fills in work as they stand."""

import pytest
from playwright.sync_api import expect

from tests.support.gateways import assert_lists
from tests.support.scenes import EXPECTED


@pytest.fixture
def try_out(browser, gateway):
    page = browser.new_page()
    page.goto(f"{gateway.url}/docs")

    def opened(path, kind="multipart/form-data"):
        page.locator(f'.opblock-summary-path[data-path="{path}"]').click()
        page.select_option(".body-param-content-type select", kind)
        page.get_by_role("button", name="Try it out").click()
        return page

    yield opened
    page.close()


def executed(page):
    with page.expect_response(lambda reply: reply.request.method == "POST") as answered:
        page.get_by_role("button", name="Execute").click()
    assert answered.value.status == 200, answered.value.text()
    return answered.value.json()


def test_the_deepstack_form_finds_objects_and_makes_up_no_key(try_out, photo):
    page = try_out("/v1/vision/detection")
    page.set_input_files("input[type=file]", photo)
    assert [each["label"] for each in executed(page)["predictions"]] == ["red", "blue"]
    expect(page.locator(".curl-command")).not_to_contain_text("string")


def test_the_detect_form_sends_no_option(try_out, photo):
    page = try_out("/detect")
    page.set_input_files("input[type=file]", photo)
    assert_lists(executed(page), EXPECTED)
    expect(page.locator(".request-url")).not_to_contain_text("?")


def test_the_json_example_is_an_image(try_out):
    assert executed(try_out("/detect", "application/json")) == []


def test_a_bad_parameter_is_described_as_it_is_answered(gateway):
    paths = gateway.get("/openapi.json").json["paths"]
    assert not any("422" in each["responses"] for path in paths.values() for each in path.values())
    assert "400" in paths["/events"]["get"]["responses"]
    gateway.get("/events?preview=perhaps").refused(400)
