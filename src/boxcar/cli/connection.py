"""The flags that say which server to use, and starting one where there is none."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from boxcar.cli.flags import settings_flags
from boxcar.cli.output import log
from boxcar.client.address import Address
from boxcar.client.control import port_answers
from boxcar.client.sync import Client
from boxcar.core.contract import DEFAULT_NAME, DEFAULT_URL
from boxcar.core.errors import ServerError, UsageError
from boxcar.core.settings import Settings, setting
from boxcar.server.api import serve
from boxcar.server.installation import Installation
from boxcar.server.presence import default_url


class Target(Settings):
    """The server that a command calls."""

    url: str | None = setting("The server.", "URL", default_text=DEFAULT_URL, is_secret=True)
    header: tuple[str, ...] = setting(
        "Send this header, such as a key.", "'NAME: VALUE'", (), separator="\n", is_secret=True
    )
    ca_file: str | None = setting("The certificates to trust for TLS.", "FILE")
    timeout: float = setting("Wait this many seconds for each answer.", "S", 120, gt=0)

    def address(self, url: str | None = None) -> Address:
        pairs = [header.partition(":") for header in self.header if header.strip()]
        if not all(key.strip() and colon for key, colon, _ in pairs):
            raise UsageError("Write --header as 'NAME: VALUE'.")
        headers = {key.strip(): value.strip() for key, _, value in pairs}
        if key := os.environ.get("BOXCAR_INFERENCE_KEY", "").strip():
            headers = headers or {"Authorization": f"Bearer {key}"}
        return Address.parse(url or self.url or default_url()).with_access(headers, self.ca_file)

    def client(self, name: str, url: str | None = None) -> Client:
        url = url or self.url or default_url()
        headers = dict(self.address(url).headers)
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


address_flags = settings_flags(Target, "target", only=("url", "header", "ca_file"))
connection_flags = settings_flags(Target, "target")


def default_port_answers() -> bool:
    return port_answers(Address.parse(DEFAULT_URL))


def require_server_extra() -> None:
    try:
        Installation.find()
    except ServerError as error:
        raise ServerError(
            f"No server answers at {DEFAULT_URL}; pass --url for another. {error}"
        ) from error
