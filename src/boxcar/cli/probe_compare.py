"""`boxcar probe --compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from boxcar.cli.connection import Target
from boxcar.cli.output import log, print_json
from boxcar.cli.probe_text import print_comparison
from boxcar.client.address import Address
from boxcar.core.contract import DEFAULT_NAME
from boxcar.core.errors import UsageError, flag
from boxcar.measure.probe.comparison import Side, compare_sides, parse_side
from boxcar.measure.probe.conditions import Condition
from boxcar.measure.probe.run import ProbePlan, endpoints_of, usable_values

_NOT_FOR_COMPARE = (
    *("images", "find_rate", "payload", "rate", "plot"),
    *("save_baseline", "check", "max_p50_ms", "max_p99_ms"),
)


def probe_compare(
    target: Target, grpc_url: str | None, plan: ProbePlan, flags: dict[str, Any], as_json: bool
) -> int:
    for key in _NOT_FOR_COMPARE:
        if flags[key]:
            raise UsageError(f"{flag(key)} does not go with --compare. Leave one out.")
    for key, values in plan.values.items():
        if len(values) > 1:
            raise UsageError(f"With --compare, {flag(key.removesuffix('_ms'))} takes one value.")
    # Binary tensors are the default, so that both sides get the same bytes, and not base64.
    chosen = {key: value for key, (value,) in plan.values.items()}
    condition = replace(Condition(protocol="http-binary"), **chosen)
    sides = []
    named = list(map(parse_side, flags["compare"]))
    addresses = _addresses(target, [url for url, _, _ in named], flags["other_header"] or "")
    grpc_urls = _grpc_urls(grpc_url, on_two_servers=addresses[0] != addresses[1])
    for (_, model, version), address, own_grpc_url in zip(named, addresses, grpc_urls, strict=True):
        endpoints = endpoints_of(address, own_grpc_url)
        usable_values(endpoints, plan)  # raises if gRPC is asked for, and out of reach
        sides.append(Side(endpoints, model or plan.model or DEFAULT_NAME, version))
    comparison = compare_sides(sides, plan.feed, condition, plan.seconds)
    if as_json:
        print_json(comparison.to_dict())
    else:
        print_comparison(comparison)
    for note in comparison.notes:
        log.warning("%s", note)
    return 0


def _addresses(target: Target, urls: Sequence[str | None], other_header: str) -> list[Address]:
    """Each side's address, with only the headers that were given for its server.

    A URL of None stands for `--url`. The usual headers may hold a key, so only one server gets
    them: the one at `--url` if a side is there, or else the first. Another gets `other_header`.
    """
    addresses = [target.address(url) for url in urls]
    uses_url = None in urls or (target.url is not None and target.address() in addresses)
    key_owner = target.address() if uses_url else addresses[0]
    headers: tuple[tuple[str, str], ...] = ()
    if other_header.strip():
        other = target.model_copy(update={"header": tuple(other_header.splitlines())})
        headers = other.address().headers
    return [each if each == key_owner else replace(each, headers=headers) for each in addresses]


def _grpc_urls(given: str | None, on_two_servers: bool) -> list[str | None]:
    """The gRPC URL of each side. Sides on one server may share one."""
    urls: list[str | None] = [each.strip() for each in given.split(",")] if given else [None] * 2
    if len(urls) > 2 or (len(urls) == 1 and on_two_servers):
        raise UsageError("To compare two servers over gRPC, pass --grpc-url FIRST,SECOND.")
    return [urls[0], urls[-1]]
