"""`boxcar gateway`, and the flags that it shares with `boxcar serve`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from boxcar.cli.connection import Target, address_flags
from boxcar.cli.flags import choice, given, json_flag, log_format_flag, setting, together
from boxcar.cli.output import log, print_json, start_logging
from boxcar.core.contract import GATEWAY_PORT
from boxcar.core.errors import UsageError, needs_extra
from boxcar.server.ports import LOCALHOST

if TYPE_CHECKING:
    from boxcar.gateway.supervisor import Gateway

# Resolved, as the gateway's process has another working folder.
_PEM = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_FILE, _COUNT = click.Path(dir_okay=False, path_type=Path), click.IntRange(1)
_FOLDER = click.Path(file_okay=False, writable=True, path_type=Path)
_STORES = {"snapshots": "events' pictures", "collect": "frames to train on"}


def _buffer_flag(sink: str) -> Callable[[Any], Any]:
    help = "Held while it is away.  [default: 10000]"
    return setting(f"--{sink}-buffer", help, type=_COUNT, metavar="N")


def _store_flags(name: str, content: str) -> Callable[[Any], Any]:
    return together(
        setting(f"--{name}-dir", f"For {content}.  [default: beside the overlay]", type=_FOLDER),
        setting(f"--{name}-quota", "[default: 1024]", type=_COUNT, metavar="MIB"),
    )


# By sink: its URL as --NAME, and each of its other settings as --NAME-SETTING.
_SINK_FLAGS = {
    "redis": (
        setting("--redis", "Where the streams' events go. Implies --gateway.", metavar="URL"),
        setting("--redis-mode", "[default: stream]", type=choice("stream", "pubsub")),
        setting("--redis-prefix", "Before a stream's id.  [default: boxcar:]", metavar="TEXT"),
        setting(
            "--redis-length", "Events kept a stream.  [default: 10000]", type=_COUNT, metavar="N"
        ),
        _buffer_flag("redis"),
    ),
    "mqtt": (
        setting("--mqtt", "An MQTT broker for them. Implies --gateway.", metavar="URL"),
        setting("--mqtt-prefix", "Before each topic.  [default: boxcar/]", metavar="TEXT"),
        setting("--mqtt-protocol", "[default: 5]", type=choice("5", "3.1.1")),
        setting("--mqtt-certificate", "To trust in place of the system's.", type=_PEM),
        _buffer_flag("mqtt"),
    ),
    "webhook": (
        setting("--webhook", "A URL to post each to. Implies --gateway.", metavar="URL"),
        setting("--webhook-secret", "Signs each request.", metavar="TEXT"),
        setting("--webhook-certificate", "To trust in place of the system's.", type=_PEM),
        _buffer_flag("webhook"),
    ),
}

gateway_flags: Callable[[Any], Any] = together(
    setting("--gateway-host", "[default: that of --host]", metavar="ADDRESS"),
    setting("--gateway-port", f"[default: {GATEWAY_PORT}]", type=int, metavar="N"),
    setting("--api-key", "For the gateway. BOXCAR_API_KEY keeps it out of `ps`.", metavar="KEY"),
    setting("--streams", "Cameras and videos, in YAML. Implies --gateway.", type=_FILE),
    setting("--streams-overlay", "Keeps changes.  [default: beside --streams]", type=_FILE),
    setting("--replicas", "Split the streams among this many.", type=_COUNT, metavar="N"),
    setting(
        "--ordinal",
        "From 0.  [default: the end of the host's name]",
        type=click.IntRange(0),
        metavar="N",
    ),
    setting("--cors-origin", "A site whose pages may call it.", multiple=True, metavar="URL"),
    click.option(
        "--access-log/--no-access-log",
        envvar="BOXCAR_ACCESS_LOG",
        default=True,
        help="A line for each request to the gateway.",
    ),
    *(flag for flags in _SINK_FLAGS.values() for flag in flags),
    *(_store_flags(name, content) for name, content in _STORES.items()),
)


@click.command("gateway")
@address_flags
@setting("--host", "Address to listen on.  [default: 127.0.0.1]", metavar="ADDRESS")
@log_format_flag
@gateway_flags
@json_flag
def gateway_command(log_format: str, as_json: bool, **flags: Any) -> None:
    """Run the gateway alone, for the Triton at --url or for replicas behind it."""
    start_logging(log_format)
    triton = Target.taken_from(flags).address().for_rest()
    gateway = gateway_from(flags, flags.pop("host") or LOCALHOST, asked=True)
    assert gateway is not None
    try:
        gateway.start_alone(triton)
        if as_json or log_format == "json":
            print_json({"url": str(triton), "gateway_url": gateway.url})
        else:
            click.echo(f"The gateway and its page are at {gateway.url}, for Triton at {triton}")
        threading.Event().wait()
    except KeyboardInterrupt:
        log.info("Stopping, once the requests in flight are answered.")
    finally:
        gateway.stop()


def gateway_from(flags: dict[str, Any], usual_host: str, asked: bool) -> Gateway | None:
    """Takes its own out of `flags`."""
    take = flags.pop
    host, port, key = map(take, ("gateway_host", "gateway_port", "api_key"))
    replicas, ordinal, origins, logged = map(
        take, ("replicas", "ordinal", "cors_origin", "access_log")
    )
    streams, overlay = take("streams"), take("streams_overlay")
    sinks = {name: own for name in _SINK_FLAGS if (own := _take_sink(flags, name))}
    folders = {name: (take(f"{name}_dir"), take(f"{name}_quota")) for name in _STORES}
    asked = asked or bool(origins) or any(map(any, folders.values()))
    if not (asked or streams or sinks or host or port is not None):
        if key is not None:
            raise UsageError("An API key guards only the gateway, not Triton. Add --gateway.")
        return None
    with needs_extra("gateway"):
        from boxcar.gateway.supervisor import Gateway
        from boxcar.streams.replicas import Replica
        from boxcar.streams.sinks.registry import SINKS

        replica = Replica.of(ordinal, replicas)
        if replica.count > 1 and "mqtt" in sinks:
            sinks["mqtt"]["ordinal"] = replica.ordinal
        settings = [SINKS[name](**own) for name, own in sinks.items()]
        port = GATEWAY_PORT if port is None else port
        return Gateway(
            host or usual_host,
            port,
            key,
            streams,
            overlay,
            settings,
            folders,
            replica,
            origins,
            logged,
        )


def _take_sink(flags: dict[str, Any], name: str) -> dict[str, Any]:
    """Takes one sink's flags out of `flags`. Returns its settings, or none if it is not wanted."""
    url, prefix = flags.pop(name), f"{name}_"
    keys = [key for key in flags if key.startswith(prefix)]
    own = given({key.removeprefix(prefix): flags.pop(key) for key in keys})
    if own and not url:
        raise UsageError(f"--{name}-{next(iter(own))} goes with --{name} URL.")
    return {"url": url.strip(), **own} if url else {}
