"""The flags that say which server to use, and starting one where there is none."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from boxcar.cli.flags import is_typed, settings_flags
from boxcar.cli.output import log
from boxcar.cli.own_server import own_client
from boxcar.client.address import Address
from boxcar.client.control import port_answers
from boxcar.client.sync import Client
from boxcar.core.contract import DEFAULT_NAME, DEFAULT_URL
from boxcar.core.errors import ModelError, RequestError, ServerError, UsageError, quoted
from boxcar.core.settings import Settings, setting
from boxcar.server.installation import Installation
from boxcar.server.presence import default_url

_MODEL_SUFFIXES = (".onnx", ".pt", ".pth", ".ckpt", ".yaml", ".yml", ".safetensors")
_PROBE_SECONDS = 5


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

    def is_source(self, model: str) -> bool:
        """Whether a typed `--model` is a model to start a server for, and not a served one's name.

        A name has no slash. It may look like a file's, and is then a name if the server has it.
        """
        is_url_typed = self.url is not None and is_typed("target_url")
        if "/" not in model and not model.startswith("hf:") and model not in (".", ".."):
            is_like_a_file = model.lower().endswith(_MODEL_SUFFIXES)
            if not is_like_a_file or (is_url_typed and not os.path.lexists(model)):
                return False
            if self._serves(model):
                return False
        if is_url_typed:
            raise UsageError(
                f"--model {quoted(model)} is a model to start a server for, and --url names a "
                "running one. Leave out --url, or give --model the name of a detector there."
            )
        return True

    @contextmanager
    def client_or_own_server(self, model: str, is_source: bool) -> Iterator[Client]:
        """A client of a server for this run, or else of the served detector with this name."""
        connect: Callable[[], AbstractContextManager[Client]] = partial(self.client, model)
        if is_source:
            log.info("Starting a server for %s, for this run.", model)
            connect = partial(own_client, model, self.timeout)
        elif self.url is None and not default_port_answers():
            if model == DEFAULT_NAME:
                require_server_extra()
                log.info("No server answers at %s, so one is started for this run.", DEFAULT_URL)
                connect = partial(own_client, None, self.timeout)
            elif os.path.lexists(model):
                raise ServerError(
                    f"No server answers at {DEFAULT_URL}; pass --url for another. To start one "
                    f"for the model in {model}, write --model ./{model}"
                )
        with connect() as client:
            yield client

    def _serves(self, name: str) -> bool:
        probing = self.updated(timeout=min(self.timeout, _PROBE_SECONDS))
        with suppress(ServerError, RequestError, ModelError):
            if self.url or default_port_answers():
                with probing.client(name) as client:
                    client._describe()
                return True
        return False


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
