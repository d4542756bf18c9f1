import asyncio
import inspect

import pytest
from tenacity import wait_fixed

from boxcar.streams import publisher
from boxcar.streams.event_store import store
from boxcar.streams.sinks import outbox


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        asyncio.run(
            test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
        )
        return True
    return None


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(outbox, "_PAUSES", wait_fixed(0.01))
    monkeypatch.setattr(outbox, "_MAX_CLOSE_SECONDS", 0.1)
    monkeypatch.setattr(publisher, "_WRITE_SECONDS", 0.05)
    monkeypatch.setattr(publisher, "_MIN_WRITE_SECONDS", 0.001)
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0.05)
