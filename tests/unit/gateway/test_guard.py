"""Who may call."""

import asyncio
import base64

import pytest
from starlette.responses import Response

from boxcar.gateway.guard import Guard
from boxcar.gateway.settings import GatewaySettings

SITE = "https://app.example"


def status_of(method, path, headers, **settings):
    sent = []

    async def send(message):
        sent.append(message)

    pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": method, "path": path, "headers": pairs, "state": {}}
    guard = Guard(Response(), GatewaySettings.of({"gateway_host": "127.0.0.1"} | settings))
    asyncio.run(guard(scope, None, send))
    return sent[0]["status"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "Bearer k:1"}, 200),
        ({"X-API-Key": "k:1"}, 200),
        ({"Authorization": f"Basic {base64.b64encode(b'anyone:k:1').decode()}"}, 200),
        ({}, 401),
        ({"Authorization": "Bearer K:1"}, 401),
        ({"Authorization": "Basic \u00e9"}, 401),
        ({"X-API-Key": "k:"}, 401),
    ],
)
def test_the_key(headers, status):
    assert status_of("GET", "/models", headers, api_key="k:1") == status


@pytest.mark.parametrize(("path", "status"), [("/ready", 200), ("/live", 200), ("/ready/", 401)])
def test_only_the_probes_need_no_key(path, status):
    assert status_of("GET", path, {}, api_key="k") == status


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:5000", 200),
        ("a.localhost", 200),
        ("[::1]:5000", 200),
        ("rebound.example", 403),
        ("localhost.example", 403),
        ("[", 403),
    ],
)
def test_without_a_key_it_answers_only_to_local_names(host, status):
    assert status_of("GET", "/models", {"Host": host}) == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": SITE, "Sec-Fetch-Site": "cross-site"}, 200),
        ({"Origin": f"{SITE}.evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_only_its_own_page_and_listed_sites_may_change_things(headers, status):
    listed = ["HTTPS://App.Example:443/"]
    headers = {"Host": "localhost"} | headers
    assert status_of("PUT", "/streams/a", headers, cors_origin=listed) == status
