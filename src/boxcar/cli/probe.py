"""`boxcar probe`."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from boxcar.cli.connection import Target, address_flags, default_port_answers, require_server_extra
from boxcar.cli.flags import json_flag, option_with_variable, output_path, plot_flag, positive
from boxcar.cli.output import log, print_json, start_logging
from boxcar.cli.probe_service import probe_service
from boxcar.cli.probe_text import print_report
from boxcar.core.contract import DEFAULT_URL
from boxcar.core.errors import UsageError
from boxcar.measure.probe import regression
from boxcar.measure.probe.conditions import USUAL_VALUES, parse_values
from boxcar.measure.probe.regression import Baseline
from boxcar.measure.probe.run import ProbePlan, endpoints_of, own_server, probe
from boxcar.measure.probe.verdict import verdict

_file = click.Path(path_type=Path)


@click.command("probe")
@address_flags
@option_with_variable(
    "--grpc-url",
    "The server's gRPC port.  [default: port 8001, beside HTTP on 8000]",
    metavar="URL",
)
@click.option("--model", metavar="NAME", help="The blank model, or with --image the detector.")
@click.option("--image", type=_file, metavar="FILE", help="Add the real ensemble and its steps.")
@click.option(
    "--images",
    multiple=True,
    metavar="PATH",
    help="Load a detector with these, in place of the ladder.",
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
    "--save-baseline", type=output_path, metavar="FILE", help="Keep the ladder, for --check."
)
@click.option(
    "--check", type=_file, metavar="FILE", help="Exit 1 if a rung is slower than this baseline."
)
@click.option(
    "--tolerance",
    type=positive,
    default=regression.TOLERANCE,
    show_default=True,
    metavar="X",
    help="The slowdown that --check allows.",
)
@click.option("--max-p50-ms", type=positive, metavar="MS", help="Exit 1 above this median.")
@click.option("--max-p99-ms", type=positive, metavar="MS", help="Exit 1 above this p99.")
@json_flag
def probe_command(target: Target, grpc_url: str | None, as_json: bool, **flags: Any) -> int:
    """Show where each millisecond of a request goes, on any Triton.

    The ladder runs with the first value of each list. Every further value is tried on the blank
    model. Where no server answers at the default URL, one with only blank models is started.

    With --images, it shows whether a detector holds its latency at a rate. --url may then be the
    gateway's.
    """
    start_logging()
    url, address = target.url, target.address().for_rest()
    if flags["images"]:
        return probe_service(address, flags, as_json)
    if flags["find_rate"]:
        raise UsageError("--find-rate needs --images.")
    baseline = Baseline.read(flags["check"]) if flags["check"] else None
    if baseline:
        baseline.check_scope(with_image=flags["image"] is not None)
    plan = _plan(flags, baseline)
    if url is None and not default_port_answers():
        require_server_extra()
        log.info("No server answers at %s, so one is started for this run.", DEFAULT_URL)
        server: Any = own_server(with_detector=plan.image is not None)
    else:
        server = nullcontext(endpoints_of(address, grpc_url))
    with server as endpoints:
        report = probe(endpoints, plan)

    now, noisy = Baseline.of(report), regression.is_noisy(report)
    tolerance = flags["tolerance"]
    findings = regression.compare(baseline.rounds, now.rounds, tolerance, noisy) if baseline else []
    if noisy and plan.ladder_only:
        report.notes.append("The machine was busy, so these times say little. Run it when quiet.")
    for rung in sorted(baseline.rounds.keys() - now.rounds.keys()) if baseline else ():
        report.notes.append(f"The baseline's {rung} was not measured, so it is not checked.")
    broken = regression.over_budget(report, flags["max_p50_ms"], flags["max_p99_ms"])
    if as_json:
        check = {"outcome": regression.overall(findings), "findings": list(map(asdict, findings))}
        judged = {
            "verdict": verdict(report),
            "check": check if baseline else None,
            "over_budget": broken,
        }
        print_json(report.to_dict() | judged)
    else:
        print_report(report, findings)
    for note in report.notes:
        log.warning("%s", note)
    failures = [str(finding) for finding in findings if finding.outcome == "regression"] + broken
    for failure in failures:
        log.error("%s.", failure)
    if flags["save_baseline"] and not failures:
        now.write(flags["save_baseline"])
    if flags["plot"]:
        from boxcar.measure.probe.plot import plot

        plot(report, flags["plot"])
    return int(bool(failures))


def _plan(flags: dict[str, Any], baseline: Baseline | None) -> ProbePlan:
    values = {key: parse_values(key, flags[key]) for key in USUAL_VALUES if flags[key] is not None}
    for key, value in asdict(baseline.condition).items() if baseline else ():
        if values.setdefault(key, [value])[0] != value:
            raise UsageError(f"The baseline was saved with {key} {value}. Leave that flag out.")
    return ProbePlan(
        model=flags["model"],
        image=flags["image"].read_bytes() if flags["image"] else None,
        values=values,
        ladder_only=bool(baseline or flags["save_baseline"]),
        **{key: flags[key] for key in ("cold", "curl", "rate", "seconds")},
    )
