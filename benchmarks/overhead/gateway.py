"""The gateway's throughput against the ensemble's own port, on one server, in alternating turns."""

from pathlib import Path

import click

from benchmarks.fixtures.harness import Served, form_request, jpegs_in, spread
from boxcar.client.address import Address
from boxcar.client.wire import http_request, image_request
from boxcar.measure.load import over_http, run_load


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--images", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(3), default=15, show_default=True)
@click.option("--requests", default=310, show_default=True, help="In a turn.")
@click.option("--clients", default=16, show_default=True)
def main(model: Path, folder: Path, rounds: int, requests: int, clients: int) -> None:
    images = jpegs_in(folder)
    with Served(model, "--gateway-port=0") as server:
        direct, gateway = server.address, Address.parse(server.gateway_url)
        ways = {
            "form": over_http(gateway, [form_request(gateway, "/detect", i) for i in images]),
            "direct": over_http(direct, [image_request(direct, "detect", i) for i in images]),
            "body": over_http(gateway, [http_request(gateway, "/detect", i) for i in images]),
        }
        rates: dict[str, list[float]] = {way: [] for way in ways}
        for _ in range(1 + rounds):
            for way, connect in ways.items():
                load = run_load(connect, clients, requests)
                if load.errors:
                    raise click.ClickException(f"{way}: {load.errors[0]}")
                rates[way].append(load.rate)
    for way, figures in rates.items():
        ratios = [a / b for a, b in zip(figures, rates["direct"], strict=True)]
        click.echo(f"{way:8}{spread(figures[1:], 1)} a second, {spread(ratios[1:])} of direct")


if __name__ == "__main__":
    main()
