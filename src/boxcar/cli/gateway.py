"""`boxcar gateway`, and the flags that it shares with `boxcar serve`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from boxcar.cli.connection import Target, address_flags
from boxcar.cli.flags import Decorator, json_flag, log_format_flag, settings_flags, together
from boxcar.cli.output import log, print_json
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.core.errors import needs_extra
from boxcar.gateway.settings import GatewaySettings
from boxcar.server.settings import ServerSettings
from boxcar.streams.sinks.registry import SINKS
from boxcar.streams.sinks.sink import SinkSettings

if TYPE_CHECKING:
    from boxcar.gateway.launcher import Gateway

# A command gets `gateway_settings`, and each sink's settings under that sink's name.
gateway_flags: Decorator = together(
    settings_flags(GatewaySettings, "gateway_settings"),
    *(settings_flags(sink, sink.sink_name) for sink in SINKS),
)
GATEWAY_SECTIONS: Sections = {
    "The gateway": [
        "--gateway-host",
        "--gateway-port",
        "--api-key",
        "--cors-origin",
        "--access-log",
    ],
    "Streams, and what they store": flags_of(GatewaySettings),
    "Where the streams' events go": flags_of(*SINKS),
}
_SECTIONS: Sections = {
    "Common options": ["--url", "--streams", "--host"],
    "Access to Triton": flags_of(Target),
    **GATEWAY_SECTIONS,
    "TLS and connections": flags_of(ServerSettings),
}


@click.command("gateway", cls=SectionedCommand, sections=_SECTIONS)
@address_flags
@settings_flags(
    ServerSettings, "server", only=["host", "tls_certificate", "tls_key", "max_connection_age"]
)
@log_format_flag
@gateway_flags
@json_flag
def gateway_command(
    target: Target,
    server: ServerSettings,
    gateway_settings: GatewaySettings,
    log_format: str,
    as_json: bool,
    **sinks: SinkSettings,
) -> None:
    """Run the gateway alone, for the Triton at --url."""
    triton = target.address().for_rest()
    gateway = new_gateway(gateway_settings, sinks.values(), server)
    from boxcar.server.supervisor import Supervisor  # it needs the extra that was just checked

    with (
        suppress(KeyboardInterrupt),
        Supervisor() as supervisor,
        supervisor.running(gateway.child_alone(triton)),
    ):
        try:
            if as_json or log_format == "json":
                print_json({"url": str(triton), "gateway_url": gateway.url})
            else:
                click.echo(f"The gateway and its page are at {gateway.url}, for Triton at {triton}")
            supervisor.wait()
        except KeyboardInterrupt:
            log.info("Stopping, once the requests in flight are answered.")


def new_gateway(
    settings: GatewaySettings, sinks: Iterable[SinkSettings], server: ServerSettings
) -> Gateway:
    with needs_extra("gateway"):
        from boxcar.gateway.launcher import Gateway

        return Gateway(settings, [each for each in sinks if each.url], server)
