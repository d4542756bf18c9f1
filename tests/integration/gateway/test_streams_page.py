"""The page's history, cameras and drawing, in Chromium."""

import re
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from benchmarks.fixtures.traffic import wait_for
from playwright.sync_api import expect

from tests.support.gateways import MARKUP, serving
from tests.support.history import write_history
from tests.support.stages import EVERYWHERE, RIGHT_HALF
from tests.support.tabs import card_of, editor_of, tabs_on

# Neither is a whole number of hours from UTC. It takes one in which midnight is not near.
ZONES = map(ZoneInfo, ("Asia/Kolkata", "Pacific/Marquesas"))
TZ = next(zone for zone in ZONES if datetime.now(zone).hour < 22)
TODAY = datetime.now(TZ).date()
YESTERDAY = TODAY - timedelta(days=1)
ZONE = MARKUP[0]


@pytest.fixture(scope="module")
def site(triton, tiny_repository, rtsp, video, tmp_path_factory):
    """`clip` has finished, and had 60 visitors yesterday. `porch` is a paused camera."""
    folder = tmp_path_factory.mktemp("page")
    morning = datetime.combine(YESTERDAY, time(9, 5), TZ).timestamp()
    past = [(morning + 60 * n, {"type": "entered", "zone": ZONE}) for n in range(60)]
    write_history(folder / "streams.events.sqlite3", "clip", past)
    clip = {"id": "clip", "source": str(video), "snapshots": True}
    clip |= {"zones": {ZONE: {"polygon": EVERYWHERE, "classes": "red"}}}
    porch = {"id": "porch", "source": rtsp.url("porch"), "paused": True}
    porch |= {"zones": {"step": {"polygon": RIGHT_HALF}}}
    with rtsp.camera("porch", video, 5), serving(tiny_repository, folder, [clip, porch]) as gateway:
        wait_for(lambda: gateway.status("clip")["zones"][ZONE]["left"])
        yield gateway


@pytest.fixture
def open_tab(browser, site):
    with tabs_on(browser, site.url, timezone_id=TZ.key) as opened:
        yield opened


def test_the_chart_and_older_events(open_tab):
    page = open_tab()
    card_of(page, "clip").get_by_text("History").click()
    history = page.locator("#history")
    events, bars = history.locator(".events li"), history.locator(".chart button")
    expect(history.locator(".legend")).to_have_text("1 entered")
    expect(events.first).to_contain_text("cut short")
    expect(history.locator(".events img")).to_have_js_property("naturalWidth", 256)
    expect(events).to_have_count(50)
    history.get_by_text("Show older events").click()
    expect(events).to_have_count(62)
    expect(events.last).to_have_text(
        re.compile(rf"{YESTERDAY.day} .* 09:05:00 person #0 entered <img")
    )

    history.get_by_text("Earlier").click()
    expect(bars.nth(9)).to_have_accessible_name(re.compile("09:00: 55 entered"))
    expect(bars).to_have_count(24)
    heights = [bars.nth(hour).locator("i").bounding_box()["height"] for hour in (9, 10, 11)]
    assert heights == pytest.approx([143, 13, 0], abs=1)
    bars.nth(10).click()
    expect(events).to_have_count(5)
    history.get_by_text("Later").click()
    history.get_by_label("Period", exact=True).select_option("day")
    expect(history.locator(".legend")).to_have_text("61 entered")
    expect(bars).to_have_count(30)
    with page.expect_download() as download:
        history.get_by_role("link", name="CSV").click()
    midnight = datetime.combine(YESTERDAY, time(), TZ).isoformat()
    assert f"{midnight},{ZONE},,entered,,60" in download.value.path().read_text()


def test_a_camera_is_added_tuned_and_removed(open_tab, site, rtsp):
    page = open_tab()
    form, card = page.locator("#camera"), card_of(page, "side")
    expect(page.locator("#controls")).to_contain_text("For the photo only")
    page.get_by_role("button", name="Add a camera").click()
    form.get_by_label("Name").fill("porch")
    form.get_by_label("Address").fill(rtsp.url("porch"))
    form.get_by_text("Save").click()
    expect(form.locator(".problem")).to_contain_text("already")
    form.get_by_label("Name").fill("side")
    expect(form.locator(".problem")).to_be_empty()
    form.get_by_text("Save").click()
    expect(card.locator(".seen")).to_have_text("1 red, 1 blue")

    for threshold, classes, seen in (("0.8", "", "1 red"), ("", "blue", "1 blue")):
        card.get_by_text("Settings").click()
        expect(form.get_by_label("Address")).to_have_value(re.compile(r"rtsp://\*\*\*@"))
        form.get_by_label("Threshold").fill(threshold)
        form.get_by_label("Classes").fill(classes)
        form.get_by_text("Save").click()
        expect(card.locator(".seen")).to_have_text(seen)

    card.get_by_text("Settings").click()
    form.get_by_text("Remove this camera").click()
    assert "Remove the camera side" in page.questions[0] and site.get("/streams/side").status == 200
    page.answer = True
    form.get_by_text("Remove this camera").click()
    expect(card).to_have_count(0)


def test_drawing_on_a_paused_camera_names_its_faults_and_asks_before_a_loss(open_tab, site):
    page = open_tab()
    editor = editor_of(page, "porch")
    editor.get_by_text("New zone").click()
    for _ in range(2):
        editor.get_by_text("Add a point").click()
    editor.get_by_text("Save").click()
    expect(editor.locator(".problem")).to_contain_text("at least three corners")
    editor.get_by_text("Add a point").click()
    expect(editor.locator(".problem")).to_be_empty()
    expect(editor.locator(".names span")).to_have_text(["step", "zone 1"])

    page.keyboard.press("Escape")
    for button in ("Close", "New line", "Cancel"):
        editor.get_by_role("button", name=button).click()
    assert len(page.questions) == 4
    editor.get_by_text("Save").click()
    editor.get_by_role("button", name="zone 1").click()
    editor.get_by_text("Delete").click()
    assert "zone 1" in site.get("/streams/porch").json["zones"]
    page.answer = True
    editor.get_by_text("Delete").click()
    expect(editor.locator("#places button")).to_have_text(["step"])
    assert site.status("porch")["read"] == 0


def test_a_save_over_another_tabs_is_refused_and_one_beside_it_is_not(open_tab, site):
    first, second = (editor_of(open_tab(), "porch") for _ in range(2))
    for editor, seconds in ((first, "10"), (second, "20")):
        editor.get_by_role("button", name="step").click()
        editor.get_by_label("Report a stay").fill(seconds)
    first.get_by_text("Save", exact=True).click()
    expect(first.locator("form")).to_be_hidden()
    second.get_by_text("Save", exact=True).click()
    expect(second.locator(".problem")).to_contain_text("another tab")
    assert site.get("/streams/porch").json["zones"]["step"]["dwell"] == 10
    second.get_by_text("Save", exact=True).click()
    expect(second.locator("form")).to_be_hidden()
    first.get_by_label("Keep a snapshot").check()
    wait_for(lambda: site.get("/streams/porch").json["snapshots"])
    assert site.get("/streams/porch").json["zones"]["step"]["dwell"] == 20


def test_a_finished_recordings_zone_is_renamed_and_moved_and_it_plays_again(open_tab, site):
    page = open_tab()
    card, editor = card_of(page, "clip"), editor_of(page, "clip")
    editor.locator("#places button").click()
    editor.get_by_label("Point 3").press("ArrowLeft")
    editor.get_by_label("Name").fill("hall")
    editor.get_by_text("Save").click()
    expect(editor.locator("form")).to_be_hidden()
    editor.get_by_text("Close").click()
    expect(card.locator(".counts")).to_have_text("hall: 0 now, 1 entered")
    assert len(site.get("/streams/clip/events?zone=hall&limit=99").json) == 62
    page.answer = True
    card.get_by_text("Play again").click()
    expect(card.locator(".counts")).to_have_text("hall: 0 now, 2 entered")
    expect(card.locator(".names")).to_have_text("hall")
