import os
import shutil

import pytest

from boxcar.backends.native_triton import native_triton

from tests.support.browser import QUIET


@pytest.fixture
def embedded_triton(monkeypatch):
    """Hides an installed Triton, for a test of what boxcar chooses when there is none."""
    kept = [each for each in os.get_exec_path() if not shutil.which("tritonserver", path=each)]
    monkeypatch.setenv("PATH", os.pathsep.join(kept))
    if native_triton():
        pytest.skip("needs the embedded Triton, and the container's cannot be hidden")


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
