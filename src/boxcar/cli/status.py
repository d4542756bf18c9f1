"""`boxcar status`."""

from dataclasses import asdict

import click

from boxcar.cli.connection import Target, address_flags
from boxcar.cli.flags import json_flag
from boxcar.cli.output import print_json, print_table, printable
from boxcar.client.status import check_health, server_status, with_engine, with_ingress

_CHECK_SECONDS = 60
_PERCENTILES = ("p50", "p95", "p99")


@click.command("status")
@address_flags
@click.option("--check", is_flag=True, help="Also run an image through every detector, or fail.")
@json_flag
def status_command(target: Target, check: bool, as_json: bool) -> None:
    """Show a server's models, with their counts and times."""
    address = target.address().for_rest()
    models = with_ingress(address, [with_engine(address, each) for each in server_status(address)])
    if check:
        check_health(address, models, _CHECK_SECONDS)
    if as_json:
        print_json({"url": str(address), "models": [asdict(model) for model in models]})
        return
    header = ("model", "version", "succeeded", "failed", "mean batch", "queue ms", "compute ms")
    rows = [
        (
            m.name,
            m.version,
            m.succeeded,
            m.failed,
            *(f"{number:.2f}" for number in (m.mean_batch, m.queue_ms, m.compute_ms)),
            "-" if m.waiting is None else m.waiting,
            *(f"{m.recent[f'{each}_ms']:.1f}" if m.recent else "-" for each in _PERCENTILES),
        )
        for m in models
    ]
    print_table([(*header, "waiting", *(f"{each} ms" for each in _PERCENTILES)), *rows])
    for m in models:
        if m.precision and m.runs_on:
            click.echo(printable(f"{m.name} runs in {m.precision.upper()}, with {m.runs_on}."))
