"""The page's history when requests are slow, when events come, and when it is searched."""

import re
from datetime import datetime, time, timedelta, timezone

import pytest
from benchmarks.fixtures.traffic import wait_for
from playwright.sync_api import expect

import boxcar

from tests.support.gateways import MARKUP, serving
from tests.support.history import write_history
from tests.support.project import CPU
from tests.support.stages import EVERYWHERE
from tests.support.tabs import Held, card_of, dialog_of, tabs_on
from tests.support.tiny_stages import usual_entries, write_pipeline

# It is about noon there, so that no test runs into midnight.
OFFSET = 12 - datetime.now(timezone.utc).hour
TZ, TZ_NAME = timezone(timedelta(hours=OFFSET)), f"Etc/GMT{-OFFSET:+d}"
NINE = datetime.combine(datetime.now(TZ).date(), time(9), TZ).timestamp()
DAY = 86_400
COUNTS, EVENTS = re.compile(r"/counts\?"), re.compile(r"/events\?.*tz=")


def visits(zone, start, count, plate=None):
    said = {"attributes": {"text": {"value": plate, "score": 0.9}}} if plate else {}
    return [(start + n, {"type": "entered", "zone": zone} | said) for n in range(count)]


@pytest.fixture(scope="module")
def site(triton, tiny_model, video, tmp_path_factory):
    """`yard` and `lane` are recordings that have finished. `barn` was removed 40 days ago."""
    folder = tmp_path_factory.mktemp("history")
    pipeline = write_pipeline(folder / "p.yaml", tiny_model, usual_entries(folder))
    boxcar.build(pipeline, folder / "models", **CPU)
    yard = visits("door", NINE - DAY, 3, "AB123CD") + visits("door", NINE, 7)
    yard += visits("gate", NINE + 60, 2, MARKUP[0])
    past = {"yard": yard, "lane": visits("all", NINE, 60)}
    past["barn"] = visits("bench", NINE - 40 * DAY, 55, "AB-123-CD")
    for stream, events in past.items():
        write_history(folder / "streams.events.sqlite3", stream, events)
    nothing = {"polygon": EVERYWHERE, "classes": "green"}
    streams = [
        {"id": "yard", "source": str(video), "zones": {"door": nothing, "gate": nothing}},
        {"id": "lane", "source": str(video), "zones": {"all": nothing | {"classes": "red"}}},
    ]
    with serving(folder / "models", folder, streams) as gateway:
        wait_for(lambda: all(gateway.status(s["id"])["state"] == "finished" for s in streams))
        yield gateway


@pytest.fixture
def page(browser, site):
    with tabs_on(browser, site.url, timezone_id=TZ_NAME) as open_tab:
        yield open_tab()


def history_of(page, stream="yard"):
    history = dialog_of(page, stream, "History")
    expect(history.locator(".events time").first).to_be_visible()
    return history


def replay(site):
    """Adds an `entered` and a `left` to `lane`. Returns how many have entered in all."""
    left = site.status("lane")["zones"]["all"]["left"]
    site.call("POST", "/streams/lane/replay")
    wait_for(lambda: site.status("lane")["zones"]["all"]["left"] > left)
    wait_for(lambda: site.status("lane")["state"] == "finished")
    return len(site.get("/streams/lane/events?type=entered&limit=999").json)


def search(history, text):
    history.get_by_role("searchbox").fill(text)
    history.get_by_role("button", name="Search").click()


def test_a_slow_answer_leaves_no_chart_under_another_name(page):
    history = history_of(page)
    expect(history.locator(".legend")).to_have_text("7 entered")
    held = Held(page, COUNTS)
    history.get_by_label("Zone or line").select_option(label="gate")
    expect(history.locator(".legend")).to_have_text("Loading…")
    expect(history.locator(".chart button, .events li")).to_have_count(0)
    history.get_by_label("Zone or line").select_option(label="door")
    history.get_by_text("Earlier").click()
    held.wait()
    held.routes.reverse()  # the first to be asked is the last to be answered
    held.release()
    expect(history.locator(".events li")).to_have_count(3)
    expect(history.locator(".legend")).to_have_text("3 entered")


def test_a_failed_request_leaves_no_chart_and_is_made_again(page):
    history = history_of(page)
    page.route(COUNTS, lambda route: route.abort())
    history.get_by_text("Earlier").click()
    expect(history.get_by_text("The server does not answer.")).to_be_visible()
    expect(history.locator(".chart button, .events li, .legend span")).to_have_count(0)
    page.unroute(COUNTS)
    expect(history.locator(".legend")).to_have_text("3 entered")
    expect(history.get_by_text("The server does not answer.")).to_have_count(0)


def test_a_bar_never_lists_the_events_of_another(page):
    history = history_of(page)
    page.route(EVENTS, lambda route: route.abort())
    history.locator(".chart button").nth(3).click()
    expect(history.get_by_text("The server does not answer.")).to_be_visible()
    expect(history.locator(".events li")).to_have_count(0)
    page.unroute(EVENTS)
    expect(history.locator(".events li")).to_have_text(["There are none."])


def test_another_cameras_history_starts_empty(page):
    history_of(page).get_by_text("Close").click()
    Held(page, COUNTS)
    history = dialog_of(page, "lane", "History")
    expect(history.locator("[name=place] option, .chart button, .events li")).to_have_count(0)


def test_new_events_come_above_the_older_pages(page, site):
    history = history_of(page, "lane")
    events, count = (
        history.locator(".events li"),
        len(site.get("/streams/lane/events?limit=999").json),
    )
    history.get_by_text("Show older events").dblclick()
    expect(events).to_have_count(count)
    entered = replay(site)
    expect(history.locator(".legend")).to_have_text(f"{entered} entered")
    expect(events).to_have_count(count + 2)
    stored = site.get("/streams/lane/events?limit=999").json
    assert events.evaluate_all("all => all.map((li) => li.eventId)") == [e["id"] for e in stored]
    expect(history.get_by_text("Show older events")).to_be_hidden()


def test_a_picked_bar_stays_picked_as_events_come(page, site):
    history = history_of(page, "lane")
    bar = history.locator(".chart button").nth(9)
    bar.click()
    history.get_by_text("Show older events").click()
    expect(history.locator(".events li")).to_have_count(60)
    entered = replay(site)
    expect(history.locator(".legend")).to_have_text(f"{entered} entered")
    expect(bar).to_have_attribute("aria-pressed", "true")
    expect(history.locator("h3")).to_contain_text("09:00")
    expect(history.locator(".events li")).to_have_count(60)


def test_a_plate_is_found_on_this_camera_and_on_all(page):
    history = history_of(page)
    events = history.locator(".events li")
    expect(history.get_by_label("Attribute").locator("option")).to_have_text(["text", "colour"])
    search(history, "ab 123 cd")
    expect(events).to_have_text([re.compile(r"\(AB123CD\) entered door")] * 3)
    expect(history.locator(".chart")).to_be_hidden()

    history.get_by_label("Cameras").select_option("all")
    expect(events).to_have_count(50)
    history.get_by_text("Show older events").click()
    expect(events.locator("b")).to_have_text(["yard:"] * 3 + ["barn:"] * 55)
    with page.expect_download() as download:
        history.get_by_role("link", name="CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 58

    history.get_by_text("Back to the chart").click()
    expect(history.locator(".legend")).to_have_text("7 entered")
    expect(events).to_have_count(10)


def test_a_typed_key_wins_and_markup_stays_text(page):
    history = history_of(page)
    history.get_by_label("Attribute").select_option("colour")
    search(history, "AB123CD")
    expect(history.locator(".events li")).to_have_text(["There are none."])
    search(history, f"text: {MARKUP[0]}")
    expect(history.locator(".events li")).to_contain_text([MARKUP[0]] * 2)
    expect(history.locator("h3")).to_have_text(f"Events of yard whose text is {MARKUP[0]}")
    search(history, "text:")
    expect(history.locator("#search .problem")).to_contain_text("a key and a value")


def test_a_search_of_all_cameras_follows_another_cameras_events(page, site):
    history = history_of(page)
    history.get_by_label("Cameras").select_option("all")
    search(history, "colour:red")
    count = len(site.get("/events/search?where=colour:red").json)
    expect(history.locator(".events b")).to_have_text(["lane:"] * count)
    replay(site)
    expect(history.locator(".events b")).to_have_text(["lane:"] * (count + 2))


def test_a_removed_cameras_history_opens_at_its_last_event(page, site, rtsp):
    removed, history = page.locator("#removed button"), page.locator("#history")
    expect(removed).to_have_text(["barn"])
    removed.click()
    expect(history.locator(".legend")).to_have_text("55 entered")
    history.get_by_text("Later").click()
    expect(history.locator(".legend")).to_have_text("Nothing was counted in this period.")
    expect(history.locator(".events li").first).to_contain_text("entered bench")
    history.get_by_text("Close").click()

    with site.stream("barn", source=rtsp.url("barn"), paused=True):
        expect(card_of(page, "barn")).to_be_visible()
        expect(page.locator("#removed")).to_be_hidden()
    expect(removed).to_have_text(["barn"])
