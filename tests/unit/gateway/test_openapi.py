from unittest.mock import MagicMock

from boxcar.gateway import openapi
from boxcar.gateway.app import make_app
from boxcar.gateway.settings import GatewaySettings


def test_every_json_reply_has_an_example_so_that_the_page_makes_none_up(monkeypatch):
    apps = []
    monkeypatch.setattr(openapi, "complete", apps.append)
    make_app(GatewaySettings(gateway_host="127.0.0.1"), MagicMock(), MagicMock(), None)
    schema = apps[0].openapi()
    replies = {
        (method, path): operation["responses"].get("200", {}).get("content", {})
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    }
    in_json = {route: each for route, each in replies.items() if "application/json" in each}
    assert ("get", "/streams") in in_json
    assert [key for key, each in in_json.items() if "example" not in each["application/json"]] == []
    assert schema["components"]["schemas"]["Error"]["properties"]["error"]["examples"]
