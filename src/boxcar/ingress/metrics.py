"""Adding what only the ingress and the supervisor know to Triton's own metrics."""

from collections.abc import Mapping

_COUNTER_SUFFIX = "_total"


def with_samples(text: str, samples: Mapping[str, float]) -> str:
    """Adds samples to Prometheus text. A series that is there already gets the sum."""
    lines = text.splitlines()
    line_numbers = {line.rpartition(" ")[0]: at for at, line in enumerate(lines)}
    new_by_family: dict[str, list[str]] = {}
    for series, value in samples.items():
        if (at := line_numbers.get(series)) is not None:
            lines[at] = f"{series} {float(lines[at].rpartition(' ')[2]) + value:.15g}"
        else:
            new_by_family.setdefault(series.partition("{")[0], []).append(f"{series} {value:.15g}")
    for family, own in new_by_family.items():
        heading = f"# TYPE {family} {'counter' if family.endswith(_COUNTER_SUFFIX) else 'gauge'}"
        if heading not in lines:
            lines.append(heading)
        at = lines.index(heading) + 1
        lines[at:at] = own
    return "".join(f"{line}\n" for line in lines)
