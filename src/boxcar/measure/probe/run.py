"""One run of the probe."""

from __future__ import annotations

import importlib.util
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from boxcar.client import control
from boxcar.client.address import Address, Endpoints
from boxcar.client.status import supervised_status
from boxcar.client.wire import RawTensor, infer_path
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, DEFAULT_NAME, GRPC_PORT, HTTP_PORT
from boxcar.core.errors import BoxcarError, ServerError, UsageError, needs_extra
from boxcar.core.latency import MIN_SAMPLES
from boxcar.measure.machine import describe_machine
from boxcar.measure.probe import layers
from boxcar.measure.probe.callers import Callers, json_body
from boxcar.measure.probe.conditions import USUAL_VALUES, Condition, describe
from boxcar.measure.probe.cpu import ServerCpu
from boxcar.measure.probe.curl import CurlBreakdown, time_curl
from boxcar.measure.probe.feeding import Feed
from boxcar.measure.probe.models import Model
from boxcar.measure.probe.series import BLOCK, Sampler, Series
from boxcar.server.api import serve
from boxcar.server.installation import Installation
from boxcar.server.ports import LOCALHOST

FORMAT_VERSION = 1
_CURL_RUNS = 25


@dataclass(frozen=True)
class ProbePlan:
    """What to measure. The fields are `boxcar probe`'s flags."""

    model: str | None = None
    feed: Feed = field(default_factory=Feed)
    values: Mapping[str, list[Any]] = field(default_factory=dict)
    """For each field of `Condition`: the value for all layers, then more for the blank model."""
    layers_only: bool = False
    cold: bool = True
    curl: bool = True
    rate: float | None = None
    seconds: float = 5


@dataclass
class Report:
    """Everything that one run measured.

    `probe` fills it in. `layers` took turns with `controls`, under `condition`, and `variations`
    are the blank model under other conditions. The guard adds to `notes`, and the command prints
    it.
    """

    url: str
    server: dict[str, Any]
    condition: Condition
    layers: list[Series] = field(default_factory=list)
    controls: list[Series] = field(default_factory=list)
    variations: list[Series] = field(default_factory=list)
    cold_ms: float | None = None
    was_cold: bool = False
    """Whether the model had answered nothing before."""
    curl: CurlBreakdown | None = None
    fixed_rate: Series | None = None
    idle_cores: float = 0
    """The cores that the server keeps busy without the probe. Measured only for a check."""
    notes: list[str] = field(default_factory=list)

    @property
    def every_series(self) -> list[Series]:
        return [*self.layers, *self.variations, *filter(None, [self.fixed_rate])]

    def named(self, name: str) -> Series | None:
        return next((series for series in self.every_series if series.name == name), None)

    @property
    def model_layer(self) -> Series | None:
        return next((series for series in self.layers if series.name in layers.MODEL_LAYERS), None)

    @property
    def steps(self) -> list[Series]:
        return [series for series in self.layers if series.name.endswith(layers.STEP_SUFFIX)]

    @property
    def has_cpu_times(self) -> bool:
        """Whether the server's were read, beside a control's. A coarse clock reads zeros."""
        read = [min(series.server_cpu_ms, default=0) for series in self.layers if series.model]
        own = [min(series.client_cpu_ms, default=0) for series in self.controls]
        return bool(own) and all(read + own)

    @property
    def target(self) -> Series:
        """The series that the latency budgets apply to."""
        target = self.fixed_rate or self.model_layer or self.named(layers.BLANK_MODEL)
        assert target is not None
        return target

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. Its format calls the layers "ladder"."""
        cold = {"ms": self.cold_ms, "model_was_unused": self.was_cold}
        return {
            "format_version": FORMAT_VERSION,
            "url": self.url,
            "machine": describe_machine(),
            "server": self.server,
            "condition": asdict(self.condition),
            "ladder": [series.to_dict() for series in self.layers],
            "variations": [series.to_dict() for series in self.variations],
            "first_request": None if self.cold_ms is None else cold,
            "curl": self.curl and self.curl.to_dict(),
            "fixed_rate": self.fixed_rate and self.fixed_rate.to_dict(),
            "notes": self.notes,
        }


def endpoints_of(url: str | Address, grpc_url: str | None) -> Endpoints:
    """A server's two addresses. The gRPC one gets the headers and certificates of the HTTP one."""
    http, grpc = (Address.parse(url) if isinstance(url, str) else url).for_rest(), None
    if grpc_url:
        grpc = Address.parse(grpc_url if "://" in grpc_url else f"grpc://{grpc_url}")
    elif http.port == HTTP_PORT:  # beside any other HTTP port, 8001 may be someone else's
        grpc = Address("grpc", http.host, GRPC_PORT)
    return Endpoints(http, grpc and replace(grpc, headers=http.headers, ca_file=http.ca_file))


@contextmanager
def own_server(with_detector: bool) -> Iterator[Endpoints]:
    """Starts a server for one run, with the default detector or with only the blank models."""
    if with_detector:
        with serve(http_port=0, grpc_port=0, metrics_port=0) as server:
            yield endpoints_of(server.url, server.grpc_url)
        return
    installation = Installation.find()
    with needs_extra("server"):
        from boxcar.server.private import blank_server
    with blank_server(installation) as ports:
        yield Endpoints(ports.address("http", ports.http), ports.address("grpc", ports.grpc))


def probe(endpoints: Endpoints, plan: ProbePlan) -> Report:
    address, about = endpoints.http, about_server(endpoints.http)
    values, notes = usable_values(endpoints, plan)
    condition = Condition(**{key: options[0] for key, options in values.items()})
    report = Report(
        str(address), {k: about.get(k) for k in ("name", "version")}, condition, notes=notes
    )
    blank, model = choose_models(address, plan)
    tensors, made_up = plan.feed.tensors(model) if model else ([], [])
    triton = triton_behind(endpoints, about)
    cpu = ServerCpu.find(triton.http, address) if triton else None
    sampler = Sampler(address, cpu)

    with ExitStack() as stack:
        public = Callers(endpoints, stack)
        direct = Callers(triton, stack) if triton else public
        if blank and plan.cold:
            _time_first_request(report, sampler, direct, blank)
        _add_blank_layers(report, address, direct, blank)
        if triton is None:
            notes.append(
                "Every layer includes the ingress, and the steps are left out. To measure Triton "
                "alone, run the probe as the server's user, on its machine or in its container."
            )
        elif blank and triton != endpoints:
            report.layers.append(blank.series(public, condition, layers.INGRESS))
        if model:
            notes += feeding_notes(model, made_up)
            report.layers.append(layers.model_layer(public, condition, model, tensors))
            sampler.warm(report.layers[-1])  # a bad input then fails here, and not in a step
        elif blank and blank.name != BLANK_ENSEMBLE:  # the user's blank model may have steps too
            model, tensors = blank.model, blank.tensors(condition.payload)
        if model and triton:
            _add_steps(report, triton.http, direct, model, tensors)
        if report.model_layer or report.steps:
            report.controls = [layers.cpu_control()]
        _time_layers(report, sampler, cpu, plan)

        if blank and not plan.layers_only:
            report.variations = [
                blank.series(direct, replace(condition, **{key: value}), describe(key, value))
                for key, options in values.items()
                for value in options[1:]
            ]
            if report.variations:
                sampler.interleave(report.variations, BLOCK // 2, plan.seconds)
            if plan.curl:
                _add_curl(report, address, sampler, blank)
        if plan.rate:
            target = report.target
            paced = Series(f"{target.name} at {plan.rate:g} a second", target.call, target.model)
            sampler.at_fixed_rate(paced, plan.rate, plan.seconds)
            report.fixed_rate = paced
    if (count := len(report.target.samples)) < MIN_SAMPLES["p99"]:
        notes.append(
            f"{report.target.name} has {count} samples, and a p99 needs {MIN_SAMPLES['p99']}. "
            "Pass more --seconds. Until then, --max-p99-ms is held against the slowest."
        )
    notes += warnings_about(report.every_series)
    return report


def _time_first_request(
    report: Report, sampler: Sampler, callers: Callers, blank: layers.BlankModel
) -> None:
    report.was_cold = sampler.is_unused(blank.name)
    first = blank.series(callers, replace(report.condition, gap_ms=0))
    sampler.take(first, 1, 0)
    report.cold_ms = first.figure("max")


def _add_blank_layers(
    report: Report, address: Address, callers: Callers, blank: layers.BlankModel | None
) -> None:
    report.layers += layers.blank_layers(address, callers, report.condition, blank)
    if not blank:
        report.notes.append("The server has no blank model, so the blank layers are left out.")
    elif not report.named(layers.BLANK_CHAIN):
        report.notes.append("The server has no blank_ensemble, so that layer is left out.")


def _time_layers(report: Report, sampler: Sampler, cpu: ServerCpu | None, plan: ProbePlan) -> None:
    """Times the layers and the controls. For a check, it also reads the server's idle CPU use."""
    every = report.layers + report.controls
    if not (cpu and report.controls and plan.layers_only):
        sampler.interleave(every, BLOCK, plan.seconds)
        return
    idle_before = cpu.idle_cores()
    sampler.interleave(every, BLOCK, plan.seconds)
    # The watchdog's own request may fall into one of the two readings, so the lower one counts.
    report.idle_cores = min(idle_before, cpu.idle_cores())


def _add_steps(
    report: Report, address: Address, callers: Callers, model: Model, tensors: list[RawTensor]
) -> None:
    try:
        for layer in layers.step_layers(address, callers, report.condition, model, tensors):
            report.layers.append(layer)
    except OSError as error:
        raise control.unreachable(address, error) from error
    except BoxcarError as error:
        report.notes.append(f"{str(error).rstrip('.')}. It and the later steps are left out.")


def _add_curl(report: Report, address: Address, sampler: Sampler, blank: layers.BlankModel) -> None:
    notes = report.notes
    if address.headers or address.ca_file:
        notes.append("curl was not timed, as --header and --ca-file are not passed on to it.")
    elif shutil.which("curl"):
        url, body = f"{address}{infer_path(blank.name)}", json_body(blank.tensors(16))
        report.curl = time_curl(sampler, url, blank.name, body, _CURL_RUNS)
    else:
        notes.append("curl is not installed, so it was not timed.")


def about_server(address: Address) -> dict[str, Any]:
    about = control.call(address, "/v2")
    if not isinstance(about, dict) or "version" not in about:
        raise ServerError(f"{address} does not answer as Triton does. Check the URL.")
    return about


def triton_behind(endpoints: Endpoints, about: object) -> Endpoints | None:
    """Triton's own addresses, behind any ingress. Returns None if they are out of reach.

    `about` is the server's metadata.
    """
    if (status := supervised_status(endpoints.http)) is None:
        return endpoints
    # A private socket means something only on the server's machine, or inside its container.
    with suppress(BoxcarError, KeyError, TypeError):
        http, grpc = (Address.parse(status["triton"][key]) for key in ("url", "grpc_url"))
        if (http.socket or http.host == LOCALHOST) and _is_this_machine(endpoints.http):
            return Endpoints(http, grpc) if control.call(http, "/v2") == about else None
    return None


def _is_this_machine(address: Address) -> bool:
    with suppress(OSError), socket.create_connection((address.host, address.port), 5) as connection:
        return bool(connection.getsockname()[0] == connection.getpeername()[0])
    return False


def choose_models(
    address: Address, plan: ProbePlan
) -> tuple[layers.BlankModel | None, Model | None]:
    """The blank model and the model to time. There is at least one of them."""
    usual = BLANK if plan.feed.is_empty else DEFAULT_NAME
    model = Model.require(address, plan.model or usual)
    if model.takes_text and plan.feed.is_empty:
        return layers.BlankModel(model), None
    plan.feed.check_names(model)
    blank = Model.find(address, BLANK)
    return layers.BlankModel(blank) if blank and blank.takes_text else None, model


def usable_values(endpoints: Endpoints, plan: ProbePlan) -> tuple[dict[str, list[Any]], list[str]]:
    """The values to try for each field of `Condition`, and notes on any that are left out.

    If gRPC is out of reach, it is left out. That is an error if the user asked for it.
    """
    values = {key: plan.values.get(key, usual) for key, usual in USUAL_VALUES.items()}
    if "grpc" not in values["protocol"] or (plan.layers_only and values["protocol"][0] != "grpc"):
        return values, []
    if endpoints.grpc is None:
        problem = "Pass --grpc-url to measure gRPC."
    elif importlib.util.find_spec("grpc") is None:
        problem = "Install boxcar's 'grpc' extra to measure gRPC."
    elif not control.port_answers(endpoints.grpc):
        problem = f"Nothing answers at {endpoints.grpc}. Pass --grpc-url to measure gRPC."
    else:
        return values, []
    if "protocol" in plan.values:
        raise UsageError(problem)
    return values | {"protocol": [name for name in values["protocol"] if name != "grpc"]}, [problem]


def feeding_notes(model: Model, made_up: Sequence[str]) -> Iterator[str]:
    if made_up:
        yield (
            f"{model.name} got made-up values for {', '.join(made_up)}. Work that depends on the "
            "values, such as NMS, may take another time on real ones."
        )
    if model.caches:
        yield (
            f"{model.name} has a response cache, and the probe repeats one request. Turn the "
            "cache off to time the model."
        )


def warnings_about(every: Sequence[Series]) -> Iterator[str]:
    if shared := sorted({str(series.model) for series in every if series.had_other_traffic}):
        yield (
            f"Other traffic reached {', '.join(shared)} during the run. The server's share comes "
            "from the rounds without any, and is left out where those are under half."
        )
    for series in every:
        if series.failed:
            yield f"{series.name}: {series.failed} failed, left out ({series.last_error})."
