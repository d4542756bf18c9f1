"""The gateway's flags of `boxcar serve`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boxcar.cli.flags import choice, given, setting, together
from boxcar.core.contract import GATEWAY_PORT
from boxcar.core.errors import UsageError, needs_extra

if TYPE_CHECKING:
    from boxcar.gateway.supervisor import Gateway

_FILE, _COUNT = click.Path(dir_okay=False, path_type=Path), click.IntRange(1)

# By sink: its URL as --NAME, and each of its other settings as --NAME-SETTING.
_SINK_FLAGS = {
    "redis": (
        setting("--redis", "Where the streams' events go. Implies --gateway.", metavar="URL"),
        setting("--redis-mode", "[default: stream]", type=choice("stream", "pubsub")),
        setting("--redis-prefix", "Before a stream's id.  [default: boxcar:]", metavar="TEXT"),
        setting(
            "--redis-length", "Events kept a stream.  [default: 10000]", type=_COUNT, metavar="N"
        ),
        setting(
            "--redis-buffer", "Held while it is away.  [default: 10000]", type=_COUNT, metavar="N"
        ),
    ),
}

gateway_flags: Callable[[Any], Any] = together(
    setting("--gateway", "Add a simple API, a web page and streams.", is_flag=True),
    setting("--gateway-host", "[default: that of --host]", metavar="ADDRESS"),
    setting("--gateway-port", f"[default: {GATEWAY_PORT}]", type=int, metavar="N"),
    setting("--api-key", "For the gateway. BOXCAR_API_KEY keeps it out of `ps`.", metavar="KEY"),
    setting("--streams", "Cameras and videos, in YAML. Implies --gateway.", type=_FILE),
    setting("--streams-overlay", "Keeps changes.  [default: beside --streams]", type=_FILE),
    *(flag for flags in _SINK_FLAGS.values() for flag in flags),
)


def gateway_from(flags: dict[str, Any], triton_host: str) -> Gateway | None:
    """Takes its own out of `flags`."""
    take = flags.pop
    asked, host, port, key = map(take, ("gateway", "gateway_host", "gateway_port", "api_key"))
    streams, overlay = take("streams"), take("streams_overlay")
    sinks = {name: own for name in _SINK_FLAGS if (own := _take_sink(flags, name))}
    if not (asked or streams or sinks or host or port is not None):
        if key is not None:
            raise UsageError("An API key guards only the gateway, not Triton. Add --gateway.")
        return None
    with needs_extra("gateway"):
        from boxcar.gateway.supervisor import Gateway
        from boxcar.streams.sinks.registry import SINKS

        settings = [SINKS[name](**own) for name, own in sinks.items()]
        port = GATEWAY_PORT if port is None else port
        return Gateway(host or triton_host, port, key, streams, overlay, settings)


def _take_sink(flags: dict[str, Any], name: str) -> dict[str, Any]:
    """Takes one sink's flags out of `flags`. Returns its settings, or none if it is not wanted."""
    url, prefix = flags.pop(name), f"{name}_"
    keys = [key for key in flags if key.startswith(prefix)]
    own = given({key.removeprefix(prefix): flags.pop(key) for key in keys})
    if own and not url:
        raise UsageError(f"--{name}-{next(iter(own))} goes with --{name} URL.")
    return {"url": url.strip(), **own} if url else {}
