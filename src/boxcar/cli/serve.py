"""`boxcar serve`."""

import contextlib
import shlex

import click

from boxcar.build.settings import BuildSettings
from boxcar.cli.flags import (
    BUILD_SECTIONS,
    json_flag,
    log_format_flag,
    model_argument,
    option_with_variable,
    settings_flags,
)
from boxcar.cli.gateway import GATEWAY_SECTIONS, gateway_flags, new_gateway
from boxcar.cli.output import log, print_json, start_logging
from boxcar.cli.sections import SectionedCommand, Sections, flags_of
from boxcar.core.errors import UsageError
from boxcar.gateway.settings import GatewaySettings
from boxcar.server.api import Server, running_server
from boxcar.server.settings import ServerSettings
from boxcar.streams.sinks.sink import SinkSettings

# printf and base64 feed curl through a pipe, because a photo is too long for a command line.
CURL_LINE = """\
{{ printf '{{"inputs":[{{"name":"image","datatype":"BYTES","shape":[1],"data":["'
  base64 < photo.jpg | tr -d '\\n'; printf '"]}}]}}'; }} |
curl -sS -H 'Content-Type: application/json' --data-binary @- {url}"""

_SECTIONS: Sections = {
    "Common options": [
        "--labels",
        "--confidence",
        "--precision",
        "--gateway",
        "--streams",
        "--host",
        "--repository",
    ],
    "Ports and access": [
        "--http-port",
        "--grpc-port",
        "--metrics-port",
        "--inference-key",
        "--tls-certificate",
        "--tls-key",
        "--max-connection-age",
    ],
    **BUILD_SECTIONS,
    **GATEWAY_SECTIONS,
    "Logging": ["--log-format", "--verbose", "--log-slower-than"],
    "Triton and its ingress": flags_of(ServerSettings),
}


@click.command("serve", cls=SectionedCommand, sections=_SECTIONS)
@model_argument
@settings_flags(ServerSettings, "settings")
@log_format_flag
@option_with_variable("--verbose", "Show Triton's whole log.", is_flag=True)
@click.option(
    "--gateway",
    "wants_gateway",
    envvar="BOXCAR_GATEWAY",
    is_flag=True,
    help="Add a simple API, a web page and streams. --streams or a sink implies it.",
)
@gateway_flags
@settings_flags(BuildSettings, "build")
@json_flag
def serve_command(
    model: str | None,
    settings: ServerSettings,
    build: BuildSettings,
    wants_gateway: bool,
    gateway_settings: GatewaySettings,
    log_format: str,
    verbose: bool,
    as_json: bool,
    **sinks: SinkSettings,
) -> None:
    """Build if needed, start Triton, and keep it serving.

    MODEL is an ONNX file, a checkpoint, a pipeline's YAML file, or hf:OWNER/REPO[/FILE]. With
    neither MODEL nor --repository, DETR-ResNet-50 is downloaded.
    """
    start_logging(log_format, verbose)
    gateway = None
    if wants_gateway or gateway_settings.imply_a_gateway or any(s.url for s in sinks.values()):
        gateway = new_gateway(gateway_settings, sinks.values(), settings)
    elif gateway_settings.api_key:
        raise UsageError("An API key guards only the gateway, not Triton. Add --gateway.")
    beside = gateway.child_beside if gateway else None
    with (
        contextlib.suppress(KeyboardInterrupt),
        running_server(model, settings, build, beside, may_fork=True) as server,
    ):
        try:
            _announce(server, gateway.url if gateway else None, as_json or log_format == "json")
            server.wait()
        except KeyboardInterrupt:
            log.info("Stopping, once the requests in flight are answered.")


def _announce(server: Server, gateway_url: str | None, as_json: bool) -> None:
    if as_json:
        names = ("url", "grpc_url", "metrics_url", "models")
        print_json({name: getattr(server, name) for name in names} | {"gateway_url": gateway_url})
        return
    infer_url = shlex.quote(f"{server.url}/v2/models/{server.models[0]}/infer")
    click.echo(
        f"Serving {', '.join(server.models)} at {server.url}\n"
        f"gRPC is at {server.grpc_url}, and metrics at {server.metrics_url}\n\n"
        f"{CURL_LINE.format(url=infer_url)}\n"
    )
    if gateway_url:
        route = "detect" if len(server.models) == 1 else f"models/{server.models[0]}/detect"
        click.echo(
            f"The gateway and its page are at {gateway_url}\n\n"
            f"curl -F image=@photo.jpg {shlex.quote(f'{gateway_url}/{route}')}\n"
        )
