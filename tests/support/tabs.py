"""Tabs on the streams' side of the gateway's page."""

from contextlib import contextmanager

from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}


@contextmanager
def tabs_on(browser, url, **options):
    """Yields a function that opens a tab, and fails if a script in any of them did.

    A tab's `questions` are those that it asked. Its `answer` is given to each.
    """
    context, faults = browser.new_context(locale="en-GB", **options), []

    def opened(size=DESKTOP):
        page = context.new_page()
        page.questions, page.answer = [], False

        def answer(dialog):
            page.questions.append(dialog.message)
            dialog.accept() if page.answer else dialog.dismiss()

        page.on("dialog", answer)
        page.on("pageerror", faults.append)
        page.set_viewport_size(size)
        page.goto(url)
        return page

    yield opened
    context.close()
    assert not faults


def card_of(page, stream):
    return page.locator("#streams article", has=page.locator("h3", has_text=stream))


def editor_of(page, stream):
    card_of(page, stream).get_by_text("Zones and lines").click()
    editor = page.locator("#editor")
    expect(editor.locator("img")).to_have_js_property("naturalWidth", 256)
    expect(editor.locator("img")).to_be_visible()
    return editor


def dialog_of(page, stream, button):
    """Presses a button on a stream's card, and returns the dialog that it opens."""
    card_of(page, stream).get_by_role("button", name=button).click()
    expect(page.locator("dialog[open]")).to_be_visible()
    return page.locator("dialog[open]")


class Held:
    """Holds back a tab's requests to matching URLs, as a slow network would."""

    def __init__(self, page, pattern, method="GET"):
        self._page, self._method, self._holds, self.routes = page, method, True, []
        page.route(pattern, self._take)

    def _take(self, route):
        if self._holds and route.request.method == self._method:
            self.routes.append(route)
        else:
            route.continue_()

    def wait(self):
        for _ in range(400):
            if self.routes:
                return
            self._page.wait_for_timeout(50)
        raise AssertionError("The request was not made.")

    def release(self):
        self._holds = False
        for route in self.routes:
            route.continue_()
