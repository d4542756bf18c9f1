"""`boxcar serve`."""

import contextlib
import shlex
from typing import Any

import click

from boxcar.cli.flags import (
    build_flags,
    given,
    json_flag,
    log_format_flag,
    model_argument,
    setting,
)
from boxcar.cli.gateway import gateway_flags, gateway_from
from boxcar.cli.output import log, print_json, start_logging
from boxcar.core.contract import GRPC_PORT, HTTP_PORT, METRICS_PORT
from boxcar.server.api import Server, serve
from boxcar.server.ports import LOCALHOST

# printf and base64 feed curl through a pipe, because a photo is too long for a command line.
CURL_LINE = """\
{{ printf '{{"inputs":[{{"name":"image","datatype":"BYTES","shape":[1],"data":["'
  base64 < photo.jpg | tr -d '\\n'; printf '"]}}]}}'; }} |
curl -sS -H 'Content-Type: application/json' --data-binary @- {url}"""


@click.command("serve")
@model_argument
@setting("--repository", "Serve this repository, building MODEL into it if given.", metavar="DIR")
@setting("--host", "Address to listen on.  [default: 127.0.0.1]", metavar="ADDRESS")
@setting("--http-port", f"0 picks a free port.  [default: {HTTP_PORT}]", type=int, metavar="N")
@setting("--grpc-port", f"[default: {GRPC_PORT}]", type=int, metavar="N")
@setting("--metrics-port", f"[default: {METRICS_PORT}]", type=int, metavar="N")
@setting("--gpu", "[default: the one with most free memory]", type=int, metavar="N")
@setting("--start-timeout", "Seconds to wait for Triton.  [default: 300]", type=float, metavar="S")
@setting("--inference-key", "Require this key on the HTTP and gRPC ports.", metavar="KEY")
@setting("--max-request-bytes", "For your own models.  [default: 256MiB]", metavar="SIZE")
@setting("--ingress-processes", "[default: one for 16 cores]", type=int, metavar="N")
@setting("--direct", "Give Triton the ports, with no ingress in front.", is_flag=True)
@log_format_flag
@setting("--verbose", "Show Triton's whole log.", is_flag=True, default=False)
@setting("--gateway", "Add a simple API, a web page and streams.", is_flag=True)
@gateway_flags
@build_flags
@json_flag
def serve_command(
    model: str | None, log_format: str, verbose: bool, as_json: bool, **settings: Any
) -> None:
    """Build if needed, start Triton, and keep it serving.

    MODEL is an ONNX file, or hf:OWNER/REPO[/FILE]. With neither MODEL nor --repository,
    DETR-ResNet-50 is downloaded.
    """
    start_logging(log_format, verbose)
    host = settings["host"] or LOCALHOST
    gateway = gateway_from(settings, host, bool(settings.pop("gateway")))
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
        server = running.enter_context(serve(model, **given(settings)))
        if gateway:
            running.callback(gateway.stop)
            gateway.start_beside(server, host)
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
