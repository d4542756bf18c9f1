"""The public ports, and the state that the ingress is sent."""

from __future__ import annotations

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec

from boxcar.client.address import Address
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, crops_name
from boxcar.core.cores import usable_cores
from boxcar.core.manifest import Limits
from boxcar.core.timing_file import timing_variables
from boxcar.ingress.messages import QueueReport, Report, Route, Settings, State
from boxcar.ingress.tracing import exporters_asked_for
from boxcar.processes.child import Child
from boxcar.processes.link import launch
from boxcar.server.copies import PlainModel, Release
from boxcar.server.installation import MALLOC_SETTINGS
from boxcar.server.listeners import Listeners
from boxcar.server.ports import LOCALHOST, Ports, listen
from boxcar.server.presence import Presence
from boxcar.server.recent_times import RecentTimes
from boxcar.server.settings import ServerSettings
from boxcar.server.slots import Prepared, Slot

# The ingress's process needs these. A missing one is reported here, before that starts.
for _module in ("grpc_reflection", "imagesize", "opentelemetry", "uvloop"):
    if find_spec(_module) is None:
        raise ModuleNotFoundError(name=_module)

_DRAIN_SECONDS = 25
_CORES_PER_HUGE_IMAGE = 4
_BLANK = Route(
    "blank", max_request_bytes=2**26, max_queue=128, max_queue_bytes=2**28, windows=(16,)
)
_PENDING = "nv_inference_pending_request_count"  # what waits in the ingress counts in it too
# Prometheus sees no increase in a series' first value, so these start at 0.
_WATCHED_CAUSES = ("overload", "reloading", "fatal")


class Public:
    """The supervisor's side of the ingress.

    It opens the public ports, and makes the ingress's `children` for a supervisor to run. On each
    turn, `update` turns the slots into the `State` that those are sent. It also adds up their
    reports, for the metrics and the status route. With `direct`, Triton has the HTTP and gRPC
    ports, and the ingress has only the metrics.
    """

    def __init__(self, settings: ServerSettings, ports: Ports, triton: Listeners) -> None:
        self._settings, self._triton, self._cores = settings, triton, usable_cores()
        self._refusals: Counter[tuple[str, str]] = Counter()
        """The count of refusals, by model and cause."""
        self._recent = defaultdict[str, RecentTimes](RecentTimes)
        kinds = ("metrics",) if settings.direct else ("http", "grpc", "metrics")
        sockets = {
            kind: listen(ports.host, getattr(ports, kind), f"--{kind}-port") for kind in kinds
        }
        self.local_address, tls_url = ports.address("http", ports.http), ""
        """Where boxcar's own clients on this machine call. It never has TLS."""
        if settings.tls_certificate:
            sockets["local"] = listen(LOCALHOST, 0, "--http-port")
            self.local_address = Address("http", *sockets["local"].getsockname())
            tls_url = str(ports.address("https", ports.http))
        status_url = str(ports.address("http", ports.metrics))
        self.presence = Presence(str(self.local_address), status_url, tls_url)
        descriptors = {kind: each.fileno() for kind, each in sockets.items()}
        own = Settings(
            descriptors,
            *(triton.http, triton.grpc, triton.metrics),
            settings.inference_key,
            settings.port_settings,
            settings.log_slower_than,
            triton.timing_file,
        )
        # Half, because a slow request may spend some of its time after the last step.
        min_seconds = 0 if exporters_asked_for() else settings.log_slower_than / 2
        self.step_variables = timing_variables(triton.timing_file, min_seconds)
        """What the steps need in their environment."""
        environment = MALLOC_SETTINGS | dict(os.environ)
        self.children = [
            Child(
                f"the ingress (process {index + 1})" if index else "the ingress",
                partial(launch, "boxcar.ingress", own, [*descriptors.values()], environment),
                on_report=self._add_up,
                listeners=sockets.values(),
                drain_seconds=_DRAIN_SECONDS,
                min_uptime=1,
            )
            for index in range(settings.process_count)
        ]

    def is_ready(self) -> bool:
        """Whether every process of the ingress knows that Triton is up."""
        processes = (child.process for child in self.children)
        return all(each and each.answered and each.answered.triton_is_up for each in processes)

    def overdue_since(self, model: str) -> float:
        """The earliest `QueueReport.overdue_since` of a model, in any process of the ingress."""
        queues = self._queues(model) + self._queues(crops_name(model))
        return min((each.overdue_since for each in queues), default=math.inf)

    def update(self, slots: Mapping[str, Slot], triton_is_up: bool, restarts: int) -> None:
        routes, models, samples = {}, {}, {"boxcar_restarts": float(restarts)}
        for name, slot in slots.items():
            waiting = sum(each.waiting for each in self._queues(name))
            if slot.notice:
                recent = self._recent[name].summary()
                models[name] = slot.notice._asdict() | {"waiting": waiting, "recent": recent}
            if (current := slot.served or slot.prepared) is None:
                continue
            # An ensemble's requests die with the processes of the models that it calls.
            calls = current.copy.calls if isinstance(current.copy, PlainModel) else ()
            involved = [slot, *(slots[each] for each in calls if each in slots)]
            routes[name] = self._route(current)._replace(
                numeric_outputs=slot.loaded.numeric_outputs,
                paused=not triton_is_up or any(each.holds_clients for each in involved),
                deaths=restarts + sum(each.deaths for each in involved),
                copy=hash(tuple(each.served and each.served.spec for each in involved)),
            )
            if isinstance(current.copy, Release) and current.copy.manifest.then:
                routes[crops_name(name)] = _crops_route(routes[name])
            pending = _series(_PENDING, model=name, version=str(current.spec.version))
            samples[pending] = waiting
            samples[_series("boxcar_repairs_total", model=name)] = slot.deaths
            if routes[name].kind == "detector":
                for cause in _WATCHED_CAUSES:
                    self._refusals.setdefault((name, cause), 0)
        for (name, cause), count in self._refusals.items():
            samples[_series("boxcar_refusals_total", cause=cause, model=name)] = count
        status = self._status(triton_is_up, models)
        self._set_state(State(routes, triton_is_up, restarts, status, samples))

    def route_blank_models(self) -> None:
        """Takes the place of `update` for a Triton that has only the blank models."""
        routes = dict.fromkeys((BLANK, BLANK_ENSEMBLE), _BLANK)
        self._set_state(State(routes, True, 0, self._status(True, {}), {}))

    def _set_state(self, state: State) -> None:
        for child in self.children:
            child.state = state

    def _queues(self, model: str) -> list[QueueReport]:
        reports = (child.process.report for child in self.children if child.process)
        return [report[model] for report in reports if report and model in report]

    def _add_up(self, report: Report) -> None:
        for model, queue in report.items():
            self._refusals.update({(model, cause): n for cause, n in queue.refusals.items()})
            self._recent[model].add(queue.seconds)

    def _status(self, triton_is_up: bool, models: Mapping[str, object]) -> dict[str, object]:
        behind = {
            "url": str(self._triton.http),
            "grpc_url": str(self._triton.grpc),
            "up": triton_is_up,
        }
        return {"triton": behind, "models": models}

    def _route(self, model: Prepared) -> Route:
        """A model's limits for one process of the ingress, which gets its share of the queue."""
        if isinstance(model.copy, Release):
            route = _detector_route(model.copy, self._cores)
        elif model.spec.kind == "blank":
            route = _BLANK
        else:
            route = Route(
                "own",
                self._settings.max_request_bytes,
                max_queue=1024,
                max_queue_bytes=2**30,
                windows=(256,),
            )
        return route._replace(
            max_queue=math.ceil(route.max_queue / len(self.children)),
            max_queue_bytes=route.max_queue_bytes // len(self.children),
        )


def _detector_route(release: Release, cores: int) -> Route:
    batching = release.manifest.batching
    # Triton gets enough requests for the next batch to be ready as one ends.
    widest = (batching.instances + 1) * batching.max_batch + batching.preprocess_instances
    needs_batches = release.manifest.device == "gpu" or batching.max_queue_delay_ms
    narrowest = widest if needs_batches else cores + 2
    # Requests that wait for their crops, or for new phrases, leave the detector idle.
    if release.manifest.then or release.manifest.text_encoder_sha256:
        narrowest, widest = 2 * narrowest, 2 * widest
    return Route(
        "detector",
        _largest_request(release),
        batching.max_queue,
        batching.max_queue_bytes,
        windows=(narrowest, 2 * cores + 2, math.ceil(cores / _CORES_PER_HUGE_IMAGE)),
        max_widening=max(0, widest - narrowest),
    )


def _crops_route(pipeline: Route) -> Route:
    """A pipeline's route, with room for raw crops even if its limit on image files is low."""
    largest = max(pipeline.max_request_bytes, 2 * Limits.max_image_bytes)
    return pipeline._replace(max_request_bytes=largest)


def _largest_request(release: Release) -> int:
    """The limit on a request's bytes, which leaves room for an image in base64."""
    return release.manifest.limits.max_image_bytes * 3 // 2 + 2**16


def _series(name: str, **labels: str) -> str:
    """A series' name and labels, written as Triton writes them."""
    pairs = (f"{key}={json.dumps(labels[key], ensure_ascii=False)}" for key in sorted(labels))
    return f"{name}{{{','.join(pairs)}}}"
