"""`boxcar probe --compare`."""

from dataclasses import replace
from typing import Any

from boxcar.cli.connection import Target
from boxcar.cli.output import log, print_json
from boxcar.cli.probe_text import print_comparison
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
    for key in filter(flags.get, _NOT_FOR_COMPARE):
        raise UsageError(f"{flag(key)} does not go with --compare. Leave one out.")
    for key in (key for key, values in plan.values.items() if len(values) > 1):
        raise UsageError(f"With --compare, {flag(key.removesuffix('_ms'))} takes one value.")
    # Binary tensors by default, so that both sides get the same bytes, and neither base64.
    chosen = {key: value for key, (value,) in plan.values.items()}
    condition = replace(Condition(protocol="http-binary"), **chosen)
    sides = []
    named = list(map(parse_side, flags["compare"]))
    grpc_urls = _grpc_urls(grpc_url, are_apart=named[0][0] != named[1][0])
    for (url, model, version), own_grpc_url in zip(named, grpc_urls, strict=True):
        endpoints = endpoints_of(target.address(url), own_grpc_url)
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


def _grpc_urls(given: str | None, are_apart: bool) -> list[str | None]:
    """The gRPC URL of each side. Sides on one server may share one."""
    urls: list[str | None] = [each.strip() for each in given.split(",")] if given else [None] * 2
    if len(urls) > 2 or (len(urls) == 1 and are_apart):
        raise UsageError("To compare two servers over gRPC, pass --grpc-url FIRST,SECOND.")
    return [urls[0], urls[-1]]
