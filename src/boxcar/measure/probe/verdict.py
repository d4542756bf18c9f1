"""The sentences that sum a report up."""

from collections.abc import Iterator

from boxcar.measure.probe import layers
from boxcar.measure.probe.run import Report

_MIN_NOTABLE_RATIO = 1.5
_LONG_TAIL = 10


def verdict(report: Report) -> list[str]:
    return [*_floor(report), *_detector(report), *_conditions(report), *_curl(report)]


def _floor(report: Report) -> Iterator[str]:
    blank, live = report.named(layers.BLANK_MODEL), report.named(layers.LIVE)
    if blank is None or live is None:
        return
    p50, p99 = blank.figure("p50"), blank.supported("p99")
    yield (
        f"A Python model costs {p50:.2f} ms a request here; "
        f"{min(p50, live.figure('p50')):.2f} ms of that is just reaching the server."
    )
    if ingress := report.named(layers.INGRESS):
        yield f"The ingress adds {max(0, ingress.figure('p50') - p50):.2f} ms to it."
    if p99 and p99 > _LONG_TAIL * p50:
        yield f"Its p99 is {p99 / p50:.0f} times its median: something else is using the cores."


def _detector(report: Report) -> Iterator[str]:
    ensemble, chain = report.model_layer, report.named(layers.BLANK_CHAIN)
    if ensemble is None:
        return
    total = ensemble.figure("p50")
    is_detector = ensemble.name == layers.ENSEMBLE
    sentence = f"This {'image' if is_detector else 'request'} takes {total:.1f} ms"
    if steps := report.steps:
        slowest = max(steps, key=lambda series: series.figure("p50"))
        sentence += f", and the {slowest.name} is the slowest at {slowest.figure('p50'):.1f} ms"
    if chain and is_detector:
        sentence += f"; three empty steps would take {chain.figure('p50') / total:.0%} of the total"
    yield sentence + "."


def _conditions(report: Report) -> Iterator[str]:
    blank = report.named(layers.BLANK_MODEL)
    usual = blank.figure("p50") if blank else 0
    for series in report.variations:
        if (
            series.gap_ms > report.condition.gap_ms
            and series.figure("p50") > _MIN_NOTABLE_RATIO * usual
        ):
            yield (
                f"With {series.name} it takes {series.figure('p50'):.2f} ms: "
                "idle cores have to wake, and their caches are cold."
            )
    if report.was_cold and report.cold_ms and report.cold_ms > _LONG_TAIL * usual:
        yield f"The first request took {report.cold_ms:.0f} ms. Warm a model before timing it."
    if paced := report.fixed_rate:
        p99 = paced.supported("p99")
        tail = f"has a p99 of {p99:.2f}" if p99 else f"takes at most {paced.figure('max'):.2f}"
        yield f"Timed from when each was due, the {paced.name} {tail} ms."


def _curl(report: Report) -> Iterator[str]:
    if report.curl:
        total, parts = report.curl.total, report.curl.parts
        largest = max(parts, key=lambda name: parts[name])
        share = parts[largest] / total
        yield f"`time curl` shows {total:.1f} ms, and {share:.0%} of that is {largest}."
