"""A server that a command starts for one run."""

import json
import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from boxcar.build.api import is_pipeline
from boxcar.build.settings import BuildSettings
from boxcar.cli.output import log
from boxcar.client.sync import Client
from boxcar.core.cpu_features import faster_precisions
from boxcar.core.errors import BoxcarError, flag
from boxcar.server.api import serve

_FREE_PORTS = {"http_port": 0, "grpc_port": 0, "metrics_port": 0}
_BUILD_KEYS = {flag(key): key for key in BuildSettings.model_fields}


@contextmanager
def own_client(model: str | None, timeout: float) -> Iterator[Client]:
    """Builds the model in the cache, serves it on free ports behind a key, and yields a client."""
    key = secrets.token_hex(16)
    with ExitStack() as stack:
        with _flags_explained(model):
            # A run keeps the queue full on purpose, so its requests are not logged as slow.
            starting = serve(model, **_FREE_PORTS, inference_key=key, log_slower_than=timeout)
            server = stack.enter_context(starting)
        access = {"Authorization": f"Bearer {key}"}
        with Client(server.url, server.models[0], timeout=timeout, headers=access) as client:
            yield client


@contextmanager
def _flags_explained(model: str | None) -> Iterator[None]:
    """A start's warnings and errors name flags of `boxcar serve`. This says where to put them."""
    warnings, hint = list[str](), faster_precisions()

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return record.getMessage() != hint

    for handler in log.handlers:
        handler.addFilter(note)
    try:
        yield
    except BoxcarError as error:
        if advice := _where_flags_go(str(error), model):
            error.args = (f"{error}\n\n{advice}",)
        raise
    finally:
        for handler in log.handlers:
            handler.removeFilter(note)
    if advice := _where_flags_go(" ".join(warnings), model):
        first, *rest = advice.split("\n")
        log.info("%s", first, extra={"fields": {"lines": rest}})


def _where_flags_go(message: str, model: str | None) -> str | None:
    """Advice on the flags that a message names. None if it names none."""
    flags = re.findall(r"(?<![\w-])--[a-z][a-z-]+", message)
    if not flags:
        return None
    key = next((_BUILD_KEYS[each] for each in flags if each in _BUILD_KEYS), None)
    if key is None or model is None:
        return "Those are flags of `boxcar serve`. Start that with them, and pass its --url here."
    if is_pipeline(model):
        return f"For this command, write such flags as keys in {model}, like `{key}: ...`."
    source = model if model.startswith("hf:") else str(Path(model).expanduser().absolute())
    return (
        "For this command, write such flags as keys in a .yaml file, and pass that as --model:\n"
        f"  model: {json.dumps(source, ensure_ascii=False)}\n  {key}: ..."
    )
