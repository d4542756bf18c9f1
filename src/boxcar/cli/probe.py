"""`boxcar probe`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from boxcar.cli.connection import Target, address_flags, default_port_answers, require_server_extra
from boxcar.cli.flags import json_flag, option_with_variable, output_path, plot_flag, positive
from boxcar.cli.output import log, print_json, start_logging
from boxcar.cli.probe_compare import probe_compare
from boxcar.cli.probe_service import probe_service
from boxcar.cli.probe_text import print_report
from boxcar.cli.sections import SectionedCommand, Sections
from boxcar.core.contract import DEFAULT_URL
from boxcar.core.errors import UsageError
from boxcar.measure.probe import regression
from boxcar.measure.probe.baseline import Baseline
from boxcar.measure.probe.conditions import USUAL_VALUES, parse_values
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.guard import Guard
from boxcar.measure.probe.run import ProbePlan, endpoints_of, own_server

_file = click.Path(path_type=Path)

_SECTIONS: Sections = {
    "Common options": ["--url", "--image", "--model", "--compare", "--seconds", "--plot", "--json"],
    "Under load": ["--images", "--rate", "--find-rate"],
    "The regression check": [
        "--save-baseline",
        "--check",
        "--strict",
        "--tolerance",
        "--max-p50-ms",
        "--max-p99-ms",
    ],
    "The requests": [
        "--input",
        "--shape",
        "--protocol",
        "--connection",
        "--gap",
        "--payload",
        "--cold",
        "--curl",
    ],
    "The connection": ["--grpc-url", "--header", "--other-header", "--ca-file"],
}


@click.command("probe", cls=SectionedCommand, sections=_SECTIONS)
@address_flags
@option_with_variable(
    "--grpc-url",
    "The server's gRPC port.  [default: port 8001, beside HTTP on 8000]",
    metavar="URL",
)
@click.option("--model", metavar="NAME", help="Add this model or ensemble, and its steps.")
@click.option(
    "--image", type=_file, metavar="FILE", help="Send this to the model, which defaults to detect."
)
@click.option(
    "--input", multiple=True, metavar="NAME=FILE", help="Send a .npy array, or a file's bytes."
)
@click.option(
    "--shape", multiple=True, metavar="NAME=1,3,H,W", help="The shape of an input with free axes."
)
@click.option(
    "--compare", nargs=2, metavar="A B", help="Time two models or servers, and give their ratio."
)
@option_with_variable(
    "--other-header",
    "With --compare: a header for the server that --header does not go to.",
    metavar="'NAME: VALUE'",
)
@click.option(
    "--images",
    multiple=True,
    metavar="PATH",
    help="Test a detector's latency under a load of these images.",
)
@click.option(
    "--find-rate", is_flag=True, help="With --images: the highest rate within --max-p99-ms."
)
@click.option(
    "--protocol", metavar="A,B", help="How to call.  [default: http-json,http-binary,grpc]"
)
@click.option("--connection", metavar="A,B", help="How to connect.  [default: kept-alive,new]")
@click.option(
    "--gap", "gap_ms", metavar="MS,MS", help="Idle time before a request.  [default: 0,100]"
)
@click.option("--payload", metavar="A,B", help="The sizes to send.  [default: 16,100kB,2MB]")
@click.option("--cold/--no-cold", default=True, help="Time the first request apart.")
@click.option("--curl/--no-curl", default=True, help="Time a real curl process.")
@click.option(
    "--rate", type=positive, metavar="N", help="Also send N a second, timed from when due."
)
@click.option(
    "--seconds",
    type=positive,
    default=5,
    show_default=True,
    metavar="S",
    help="The time for each part.",
)
@plot_flag
@click.option(
    "--save-baseline", type=output_path, metavar="FILE", help="Save this run, for --check."
)
@click.option(
    "--check", type=_file, metavar="FILE", help="Exit 1 if a layer is slower than this baseline."
)
@click.option(
    "--tolerance",
    type=positive,
    default=regression.TOLERANCE,
    show_default=True,
    metavar="X",
    help="The slowdown that --check allows.",
)
@click.option("--strict", is_flag=True, help="Exit 1 also if --check has no verdict.")
@click.option("--max-p50-ms", type=positive, metavar="MS", help="Exit 1 above this median.")
@click.option("--max-p99-ms", type=positive, metavar="MS", help="Exit 1 above this p99.")
@json_flag
def probe_command(target: Target, grpc_url: str | None, as_json: bool, **flags: Any) -> int:
    """Show where each millisecond of a request goes, on any Triton.

    It times each layer of the server with the first value of each list. Every further value is
    tried on the blank model. Where no server answers at the default URL, one is started.

    With --images, it shows whether a detector holds its latency at a rate. --url may then be the
    gateway's.

    Each value of --compare is a model's name, a server's URL, or URL/v2/models/NAME.
    """
    start_logging()
    url, address = target.url, target.address().for_rest()
    if flags["strict"] and not flags["check"]:
        raise UsageError("--strict needs --check.")
    if flags["compare"]:
        return probe_compare(target, grpc_url, _plan(flags), flags, as_json)
    if (
        click.get_current_context().get_parameter_source("other_header")
        is ParameterSource.COMMANDLINE
    ):
        raise UsageError("--other-header needs --compare.")
    if flags["images"]:
        return probe_service(address, flags, as_json)
    if flags["find_rate"]:
        raise UsageError("--find-rate needs --images.")
    guard = Guard(
        Baseline.read(flags["check"]) if flags["check"] else None,
        flags["save_baseline"],
        **{key: flags[key] for key in ("tolerance", "strict", "max_p50_ms", "max_p99_ms")},
    )
    plan = guard.fit(_plan(flags))
    if url is None and not default_port_answers():
        require_server_extra()
        log.info("No server answers at %s, so one is started for this run.", DEFAULT_URL)
        server: Any = own_server(with_detector=not plan.feed.is_empty)
    else:
        server = nullcontext(endpoints_of(address, grpc_url))
    with server as endpoints:
        judged = guard.run(endpoints, plan)

    if as_json:
        print_json(judged.to_dict())
    else:
        print_report(judged)
    for note in judged.report.notes:
        log.warning("%s", note)
    for failure in judged.failures:
        log.error("%s.", failure)
    if flags["plot"]:
        from boxcar.measure.probe.plot import plot

        plot(judged.report, flags["plot"])
    return 1 if judged.failures else 0


def _plan(flags: dict[str, Any]) -> ProbePlan:
    values = {key: parse_values(key, flags[key]) for key in USUAL_VALUES if flags[key] is not None}
    return ProbePlan(
        model=flags["model"],
        feed=Feed.of(flags["image"], flags["input"], flags["shape"]),
        values=values,
        **{key: flags[key] for key in ("cold", "curl", "rate", "seconds")},
    )
