"""`boxcar doctor`."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from boxcar.backends.gpus.gpu import VISIBLE_DEVICES, Gpu
from boxcar.build.settings import BuildSettings
from boxcar.cli.flags import READING_SECTIONS, choice, json_flag, model_argument, reading_flags
from boxcar.cli.output import print_json, print_table, start_logging
from boxcar.cli.sections import SectionedCommand, Sections
from boxcar.measure.doctor.examine import examine, is_healthy

Report = Mapping[str, Any]

_SECTIONS: Sections = {"Common options": ["--require", "--json"], **READING_SECTIONS}


@click.command("doctor", cls=SectionedCommand, sections=_SECTIONS)
@model_argument
@reading_flags
@click.option("--require", type=choice("cpu", "gpu"), help="Fail unless this device can serve.")
@json_flag
def doctor_command(
    model: str | None, require: str | None, as_json: bool, settings: BuildSettings
) -> int:
    """Report on the GPUs, Triton and each backend.

    With MODEL, also serve it on each backend that is available, check its answers and time it.
    """
    start_logging()
    report = examine(model, settings)
    if as_json:
        print_json(report)
    else:
        print_table([*_machine_rows(report), *_backend_rows(report)], text_columns=2)
    return 0 if is_healthy(report, require) else 1


def _machine_rows(report: Report) -> Iterator[tuple[str, str]]:
    machine, triton, limits = report["machine"], report["triton"], report["limits"]
    yield "boxcar", f"{machine['boxcar']}, on Python {machine['python']}"
    yield "system", machine["system"]
    yield "CPU", f"{machine['cpu']}, {machine['cores']} usable cores, {machine['memory_mib']} MiB"
    yield "driver", report["driver"] or ("not reported" if report["gpus"] else "none in use")
    for gpu in report["gpus"]:
        yield f"GPU {gpu['number']}", str(Gpu(uuid="", **gpu))
    if report["gpu_problem"]:
        yield "GPU", f"none: {report['gpu_problem']}"
    if report["visible_devices"] is not None:
        yield "", f"{VISIBLE_DEVICES}={report['visible_devices']}"
    kind = "embedded, with the Python backend only" if triton["embedded"] else "installed"
    yield "Triton", triton["problem"] or f"{triton['version']}, {kind}; it starts"
    yield "TensorRT", report["tensorrt"]
    yield "packages", ", ".join(f"{name} {number}" for name, number in report["packages"].items())
    free, total = report["free_shared_memory_mib"], report["shared_memory_mib"]
    yield "shared memory", f"{free} of {total} MiB free"
    files, most, stack, memory = (limit or "unlimited" for limit in limits.values())
    yield "limits", f"open files {files} (at most {most}), stack MiB {stack}, memory MiB {memory}"
    for warning in report["warnings"]:
        yield "warning", warning
    if model := report["model"]:
        yield "model", f"{model['file']}, {model['bytes']} bytes, SHA-256 {model['sha256']}"
        yield "", model["problem"] or f"of the {model['family']} family"


def _backend_rows(report: Report) -> Iterator[tuple[str, str]]:
    for each in sorted(report["backends"], key=lambda each: each["device"]):
        state = "available" if each["available"] else "not available"
        title = f"{each['device'].upper()} {each['backend']}"
        yield title, f"{state}: {each['detail']}" if each["detail"] else state
        if each["failure"]:
            yield "", f"FAILED: {each['failure']}"
        if trial := each["trial"]:
            agreed = trial["agreement"]
            check = "finds nothing to check" if agreed is None else f"agrees {agreed:.1%}"
            yield "", f"{trial['precision'].upper()}, with {trial['runs_on']}; {check}"
            rate = f"{trial['images_per_second']} images a second with {trial['clients']} clients"
            yield "", f"{trial['latency_ms']} ms alone, {rate}, ready in {trial['start_seconds']} s"
