"""The flags that say which server to use, and starting one where there is none."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import click

from boxcar.cli.flags import setting, together, url_flag
from boxcar.cli.output import log
from boxcar.client.address import Address
from boxcar.client.control import port_answers
from boxcar.client.sync import Client
from boxcar.core.contract import DEFAULT_NAME, DEFAULT_URL
from boxcar.core.errors import ServerError, UsageError
from boxcar.server.api import serve
from boxcar.server.installation import Installation


class _Header(click.types.StringParamType):
    envvar_list_splitter = "\n"  # a header has spaces in it


address_flags: Callable[[Any], Any] = together(
    url_flag,
    click.option(
        "--header",
        "headers",
        multiple=True,
        envvar="BOXCAR_HEADER",
        type=_Header(),
        metavar="'NAME: VALUE'",
        help="For a key, or a proxy.",
    ),
    setting("--ca-file", "Certificates to trust for TLS.", metavar="FILE"),
)
connection_flags: Callable[[Any], Any] = together(
    address_flags,
    setting(
        "--timeout",
        "Seconds for one request.",
        type=float,
        default=120,
        show_default=True,
        metavar="S",
    ),
)


@dataclass(frozen=True)
class Target:
    url: str | None
    headers: Sequence[str]
    ca_file: str | None
    timeout: float = 120

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "Target":
        return cls(**{name: flags.pop(name) for name in cls.__annotations__ if name in flags})

    def address(self, url: str | None = None) -> Address:
        pairs = [header.partition(":") for header in self.headers if header.strip()]
        if not all(key.strip() and colon for key, colon, _ in pairs):
            raise UsageError("Write --header as 'NAME: VALUE'.")
        headers = {key.strip(): value.strip() for key, _, value in pairs}
        if key := os.environ.get("BOXCAR_INFERENCE_KEY", "").strip():
            headers = headers or {"Authorization": f"Bearer {key}"}
        return Address.parse(url or self.url or DEFAULT_URL).with_access(headers, self.ca_file)

    def client(self, name: str, url: str | None = None) -> Client:
        url, headers = url or self.url or DEFAULT_URL, dict(self.address(url).headers)
        return Client(url, name, timeout=self.timeout, headers=headers, ca_file=self.ca_file)

    @contextmanager
    def client_or_own_server(self, name: str) -> Iterator[Client]:
        with ExitStack() as stack:
            url = self.url
            if url is None and name == DEFAULT_NAME and not default_port_answers():
                require_server_extra()
                log.info("No server answers at %s, so one is started for this run.", DEFAULT_URL)
                url = stack.enter_context(serve(http_port=0, grpc_port=0, metrics_port=0)).url
            yield stack.enter_context(self.client(name, url))


def default_port_answers() -> bool:
    return port_answers(Address.parse(DEFAULT_URL))


def require_server_extra() -> None:
    try:
        Installation.find()
    except ServerError as error:
        raise ServerError(
            f"No server answers at {DEFAULT_URL}; pass --url for another. {error}"
        ) from error
