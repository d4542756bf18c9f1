"""The page's forms for cameras, zones and lines, in Chromium."""

import re
import time
from urllib.parse import quote

import pytest
from benchmarks.fixtures.traffic import wait_for
from playwright.sync_api import expect

import boxcar

from tests.support.gateways import serving
from tests.support.history import write_history
from tests.support.project import CPU
from tests.support.stages import EVERYWHERE, RIGHT_HALF
from tests.support.tabs import DESKTOP, PHONE, Held, card_of, dialog_of, editor_of, tabs_on
from tests.support.tiny_stages import usual_entries, write_pipeline

LONG = "W" * 60
LINE = [[0.1, 0.5], [0.9, 0.5]]


@pytest.fixture(scope="module")
def site(triton, tiny_model, rtsp, video, tmp_path_factory):
    """It serves `detect`, the pipeline `plates`, and a model with a long name."""
    folder = tmp_path_factory.mktemp("forms")
    pipeline = write_pipeline(folder / "p.yaml", tiny_model, usual_entries(folder))
    for name, model in (("detect", tiny_model), ("plates", pipeline), (LONG, tiny_model)):
        boxcar.build(model, folder / "models", name=name, **CPU)
    past = [(time.time() - 60, {"type": "entered", "zone": LONG})]
    write_history(folder / "streams.events.sqlite3", "M" * 64, past)
    with rtsp.camera("forms", video, 5), serving(folder / "models", folder, []) as gateway:
        yield gateway


@pytest.fixture
def open_tab(browser, site):
    with tabs_on(browser, site.url) as opened:
        yield opened


class Camera:
    """A camera with the zone `step`. Each test has its own, and so its own history."""

    def __init__(self, site, id):
        self._site, self.id, self.path = site, id, f"/streams/{id}"

    def read(self):
        return self._site.get(self.path).json

    def change(self, **patch):
        reply = self._site.call("PATCH", self.path, patch)
        assert reply.status == 200, reply.body


@pytest.fixture
def camera(site, rtsp):
    own = Camera(site, f"cam-{time.monotonic_ns()}")
    settings = {
        "source": rtsp.url("forms"),
        "max_fps": 5,
        "zones": {"step": {"polygon": RIGHT_HALF}},
    }
    assert site.call("PUT", own.path, settings).status == 201
    yield own
    for stream in site.get("/streams").json:
        site.call("DELETE", f"/streams/{quote(stream['id'])}")


def editing(page, camera, place="step"):
    editor = editor_of(page, camera.id)
    editor.get_by_role("button", name=place).click()
    return editor


def save(dialog):
    dialog.get_by_role("button", name="Save").click()


def saved(editor):
    save(editor)
    expect(editor.locator("form")).to_be_hidden()


def changes_sent_by(page):
    sent = []
    page.on("request", lambda each: sent.extend([each.method] * ("/streams/" in each.url)))
    return lambda: [method for method in sent if method != "GET"]


def new_camera(page, name, address):
    page.get_by_role("button", name="Add a camera").click()
    form = page.locator("#camera")
    form.get_by_label("Name").fill(name)
    form.get_by_label("Address").fill(address)
    return form


def test_a_refused_save_stores_no_rename(open_tab, camera):
    wait_for(lambda: camera.read()["status"]["zones"]["step"]["entered"])
    before, page = camera.read(), open_tab()
    editor, sent = editing(page, camera), changes_sent_by(page)
    editor.get_by_label("Name").fill("porch")
    editor.get_by_label("Point 1").press("ArrowLeft")
    editor.get_by_label("Classes").fill("purple")
    save(editor)
    expect(editor.locator(".problem")).to_contain_text("unknown class 'purple'")
    assert camera.read()["zones"] == before["zones"]

    editor.get_by_label("Classes").fill("")
    saved(editor)
    after = camera.read()
    assert sent() == ["PATCH", "PATCH"] and list(after["zones"]) == ["porch"]
    assert after["zones"]["porch"]["polygon"] != before["zones"]["step"]["polygon"]
    assert after["status"]["places"] == [before["status"]["places"][0] | {"name": "porch"}]


@pytest.mark.thorough
def test_a_save_finds_a_zone_that_another_tab_has_renamed(open_tab, camera):
    first, second = editing(open_tab(), camera), editing(open_tab(), camera)
    first.get_by_label("Name").fill("one")
    saved(first)
    second.get_by_label("Name").fill("two")
    save(second)
    expect(second.locator(".problem")).to_contain_text("another tab")
    saved(second)
    assert list(camera.read()["zones"]) == ["two"]


@pytest.mark.thorough
@pytest.mark.parametrize("button", ["Zones and lines", "Settings"])
def test_a_second_save_while_the_first_is_under_way_is_ignored(open_tab, camera, button):
    page = open_tab()
    dialog = dialog_of(page, camera.id, button)
    if button != "Settings":
        dialog.get_by_role("button", name="step").click()
    held, sent = Held(page, f"**{camera.path}", "PATCH"), changes_sent_by(page)
    dialog.get_by_label("Classes").fill("blue")
    dialog.get_by_role("button", name="Save").dblclick()
    dialog.get_by_label("Classes").press("Enter")
    held.wait()
    held.release()
    expect(page.get_by_role("button", name="Save")).to_have_count(0)
    assert sent() == ["PATCH"] and "Not saved" not in page.locator("body").text_content()


@pytest.mark.thorough
def test_the_late_half_of_a_double_click_changes_nothing(open_tab, camera, rtsp):
    page = open_tab()
    card, sent = card_of(page, camera.id), changes_sent_by(page)

    def click_again_on(target):
        target.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    card.get_by_text("Pause").click()
    click_again_on(card.get_by_text("Resume"))
    editor = editing(page, camera)
    saved(editor)
    click_again_on(editor.get_by_label("Keep a snapshot"))  # it moves up as the form closes
    expect(editor.get_by_label("Keep a snapshot")).not_to_be_checked()
    editor.get_by_text("Close").click()
    new_camera(page, "twice", rtsp.url("forms")).get_by_text("Save").dblclick()
    expect(card_of(page, "twice")).to_be_visible()
    assert sent() == ["PATCH", "PATCH", "PUT"] and camera.read()["paused"]


@pytest.mark.thorough
def test_a_double_click_deletes_once(open_tab, camera):
    page = open_tab()
    editor, sent, page.answer = editing(page, camera), changes_sent_by(page), True
    editor.get_by_text("Delete").dblclick()
    expect(editor.locator("#places button")).to_have_count(0)
    editor.get_by_text("Close").click()
    dialog_of(page, camera.id, "Settings").get_by_text("Remove this camera").dblclick()
    expect(card_of(page, camera.id)).to_have_count(0)
    assert sent() == ["PATCH", "DELETE"] and len(page.questions) == 2


@pytest.mark.thorough
def test_a_tick_that_is_set_and_cleared_at_once_is_no_conflict(open_tab, camera):
    page = open_tab()
    editor, held = editing(page, camera), Held(page, f"**{camera.path}", "PATCH")
    statuses = []
    page.on("response", lambda each: statuses.append(each.status))
    editor.get_by_label("Keep a snapshot").dblclick()
    held.wait()
    held.release()
    saved(editor)
    expect(editor.get_by_label("Keep a snapshot")).not_to_be_checked()
    assert not camera.read()["snapshots"] and 412 not in statuses


@pytest.mark.thorough
@pytest.mark.parametrize("button", ["Zones and lines", "Settings"])
def test_a_refusal_is_in_sight_on_a_phone(open_tab, camera, button):
    dialog = dialog_of(open_tab(PHONE | {"height": 400}), camera.id, button)
    if button != "Settings":
        dialog.get_by_role("button", name="step").click()
    dialog.get_by_label("Classes").fill("purple")
    dialog.get_by_label("Classes").press("Enter")
    expect(dialog.locator(".problem")).to_contain_text("purple")
    expect(dialog.locator(".problem")).to_be_in_viewport(ratio=1)


@pytest.mark.thorough
def test_a_deleted_zones_name_is_not_suggested_again(open_tab, camera):
    camera.change(zones={"zone 1": {"polygon": EVERYWHERE}}, lines={"line 1": {"points": LINE}})
    wait_for(lambda: camera.read()["status"]["zones"]["zone 1"]["entered"])
    page = open_tab()
    editor, page.answer = editing(page, camera, "zone 1"), True
    editor.get_by_text("Delete").click()
    expect(editor.locator("form")).to_be_hidden()
    for own in (editor, editor_of(open_tab(), camera.id)):
        for kind in ("zone", "line"):
            own.get_by_text(f"New {kind}").click()
            expect(own.get_by_label("Name")).to_have_value(f"{kind} 2")


@pytest.mark.parametrize(("group", "name"), [("zones", "step"), ("lines", "gate")])
def test_attributes_are_set_kept_through_a_rename_and_removed(open_tab, camera, group, name):
    camera.change(model="plates", lines={"gate": {"points": LINE}})
    editor = editing(open_tab(), camera, name)
    field, both = editor.get_by_label("Attributes"), {"colour": ["red", "blue"], "text": ["R"]}
    field.fill("colour")
    save(editor)
    expect(editor.locator(".problem")).to_contain_text("Attributes takes a key and its values")
    field.fill("colour:red,blue ; text: R;")
    saved(editor)
    assert camera.read()[group][name]["where"] == both

    editor.get_by_role("button", name=name).click()
    expect(field).to_have_value("colour: red, blue; text: R")
    editor.get_by_label("Name").fill("renamed")
    saved(editor)
    assert camera.read()[group]["renamed"]["where"] == both
    for text, where in (("colour: blue", {"colour": ["blue"]}), ("", {})):
        editor.get_by_role("button", name="renamed").click()
        field.fill(text)
        saved(editor)
        assert (camera.read()[group]["renamed"].get("where") or {}) == where


@pytest.mark.thorough
def test_attributes_are_asked_for_only_where_they_count(open_tab, camera):
    expect(editing(open_tab(), camera).get_by_label("Attributes")).to_be_hidden()
    camera.change(model="plates", zones={"step": {"where": {"colour": ["red"]}}})
    page = open_tab()
    page.route("**/models", lambda route: route.abort())  # one that is set shows all the same
    editor = editing(page, camera)
    expect(editor.get_by_label("Attributes")).to_be_visible()
    editor.get_by_label("Ignore what").check()
    expect(editor.get_by_label("Attributes")).to_be_hidden()
    saved(editor)
    assert not camera.read()["zones"]["step"].get("where")


@pytest.mark.thorough
def test_a_lost_camera_does_not_look_live_in_the_editor(open_tab, camera, site, rtsp, video):
    with rtsp.camera("fickle", video, 5):
        camera.change(source=rtsp.url("fickle"))
        editor = editor_of(open_tab(), camera.id)
        expect(editor.locator(".box").first).to_be_visible()
        expect(editor.locator(".not-live")).to_be_empty()
    expect(editor.locator(".not-live")).to_contain_text("Not live. The camera is lost")
    expect(editor.locator(".boxes")).to_be_hidden()
    expect(editor.locator("img")).to_have_css("opacity", "0.45")
    camera.change(source=rtsp.url("forms"))
    expect(editor.locator(".not-live")).to_be_empty()
    expect(editor.locator("img")).to_have_css("opacity", "1")
    site.call("DELETE", camera.path)
    expect(editor.locator(".not-live")).to_contain_text("has been removed")
    editor.get_by_label("Keep a snapshot").click()
    expect(editor.locator(".problem")).to_have_text("This camera has been removed.")


def test_a_new_camera_keeps_snapshots_and_takes_a_frame_rate(open_tab, camera, site, rtsp):
    page = open_tab()
    form = new_camera(page, "entrée", rtsp.url("forms"))
    form.get_by_label("Frame rate limit").fill("2.5")
    save(form)
    expect(card_of(page, "entrée").locator(".health")).to_contain_text("of at most 2.5")
    assert site.get("/streams/entr%C3%A9e").json["snapshots"]

    dialog_of(page, "entrée", "Settings")
    expect(form.get_by_label("Frame rate limit")).to_have_value("2.5")
    form.get_by_label("Frame rate limit").fill("")
    form.get_by_label("Keep a snapshot").uncheck()
    save(form)
    expect(form).to_be_hidden()
    changed = site.get("/streams/entr%C3%A9e").json
    assert (changed["max_fps"], changed["snapshots"]) == (None, False)
    page.get_by_role("button", name="Add a camera").click()
    expect(form.get_by_label("Keep a snapshot")).to_be_checked()


@pytest.mark.thorough
def test_the_form_shows_the_model_in_use(triton, browser, tiny_model, video, tmp_path):
    root, streams = tmp_path / "models", [{"id": "yard", "source": str(video)}]
    boxcar.build(tiny_model, root, name="cars", **CPU)
    with serving(root, tmp_path, streams) as own, tabs_on(browser, own.url) as open_tab:
        wait_for(lambda: own.status("yard")["model"] == "cars")
        boxcar.build(tiny_model, root, name="detect", **CPU)
        wait_for(lambda: len(own.get("/models").json) == 2)
        form = dialog_of(open_tab(), "yard", "Settings")
        expect(form.get_by_label("Model")).to_have_value("cars")
        form.get_by_label("Model").select_option("detect")
        save(form)
        wait_for(lambda: own.get("/streams/yard").json["model"] == "detect")


@pytest.mark.thorough
def test_a_name_that_cannot_stand_in_a_url_is_explained(open_tab, rtsp):
    page = open_tab()
    form, sent = new_camera(page, "", rtsp.url("forms")), changes_sent_by(page)
    for name in ("a/b", ".", "..", "a?b", "a#b", "a b", "  ", "-a", "a%2Fb"):
        form.get_by_label("Name").fill(name)
        save(form)
        expect(form.locator(".problem")).to_contain_text("Name takes only letters")
    assert not sent()


def test_the_cameras_refusals_are_in_the_forms_words(open_tab, camera, rtsp):
    form = new_camera(open_tab(), "new", rtsp.url("forms"))
    form.locator("form").evaluate("form => form.noValidate = true")  # the server is to judge
    for label, wrong, message in (
        ("Name", camera.id, "^Name is taken"),
        ("Address", " ", "^Address is empty"),
        ("Address", "/videos/source.mp4", "^Address must be"),
        ("Address", "rtsp://a b", "^Address is not a valid URL"),
        ("Threshold", "7", "^Threshold must be a number from 0 to 1"),
        ("Classes", "confidence", "^Classes has the unknown class 'confidence'"),
        ("Frame rate limit", "0", "^Frame rate limit must be a number above 0"),
    ):
        right = form.get_by_label(label).input_value()
        form.get_by_label(label).fill(wrong)
        save(form)
        expect(form.locator(".problem")).to_have_text(re.compile(message))
        form.get_by_label(label).fill(right)


def test_the_editors_refusals_are_in_the_forms_words(open_tab, camera):
    camera.change(model="plates", options={"classes": ["red"]})
    editor = editing(open_tab(), camera)
    editor.locator("form").evaluate("form => form.noValidate = true")  # the server is to judge
    for label, wrong, message in (
        ("Report a stay", "-1", "^“Report a stay” of the zone 'step' must be"),
        ("Classes", "dwell", "^The zone 'step': Classes has the unknown class 'dwell'"),
        ("Classes", "blue", "which Classes in the camera's settings leaves out"),
        ("Attributes", "shade: red", "^The zone 'step': Attributes names 'shade'"),
    ):
        editor.get_by_label(label).fill(wrong)
        save(editor)
        expect(editor.locator(".problem")).to_have_text(re.compile(message))
        editor.get_by_label(label).fill("")


@pytest.mark.thorough
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_long_names_widen_nothing(open_tab, camera, site, rtsp, size):
    def assert_fits(selector):
        wider = page.locator(selector).evaluate("part => part.scrollWidth - part.clientWidth")
        assert wider <= 0, selector

    name, places = "N" * 64, {"zones": {LONG: {"polygon": EVERYWHERE}}}
    places["lines"] = {"L" * 64: {"points": LINE}}
    site.call("PUT", f"/streams/{name}", {"source": rtsp.url("forms"), "model": LONG} | places)
    page = open_tab(size)
    page.select_option("#model", LONG)
    expect(card_of(page, name).locator(".recent li").first).to_be_visible()
    expect(page.locator("#removed")).to_contain_text("M" * 64)
    for selector in ("html", "#controls", "#streams", "#removed"):
        assert_fits(selector)

    editor = editor_of(page, name)
    editor.get_by_role("button", name=LONG).click()
    assert_fits("#editor")
    page.keyboard.press("Escape")
    dialog_of(page, name, "Settings")
    assert_fits("#camera")
    page.keyboard.press("Escape")
    history = dialog_of(page, name, "History")
    expect(history.locator(".events li").first).to_contain_text(LONG)
    assert_fits("#history")
    history.get_by_role("searchbox").fill(f"text:{LONG}")
    history.get_by_role("searchbox").press("Enter")
    assert_fits("#history")
