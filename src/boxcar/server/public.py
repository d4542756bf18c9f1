"""The public ports, and what the ingress is told of each model."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec

import psutil

from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, crops_name
from boxcar.core.cores import usable_cores
from boxcar.core.manifest import Limits
from boxcar.ingress.messages import Route, Settings, State
from boxcar.server.copies import PlainModel, Release
from boxcar.server.ingresses import Ingresses
from boxcar.server.listeners import Listeners
from boxcar.server.ports import Ports, listen
from boxcar.server.presence import Presence
from boxcar.server.process import TritonProcess
from boxcar.server.settings import ServerSettings
from boxcar.server.slots import Prepared, Slot

for _module in ("grpc_reflection", "imagesize", "uvloop"):  # the ingress's own process needs them
    if find_spec(_module) is None:
        raise ModuleNotFoundError(name=_module)

_CORES_A_HUGE_IMAGE = 4
_BLANK = Route("blank", 2**26, 128, 2**28, (16,))
_PENDING = "nv_inference_pending_request_count"  # what waits in the ingress counts in it too
# Prometheus sees no increase in a series' first value, so these start at 0.
_WATCHED_CAUSES = ("overload", "reloading", "fatal")


class Public:
    def __init__(self, settings: ServerSettings, ports: Ports, triton: Listeners) -> None:
        """With `direct`, Triton has the HTTP and gRPC ports, and the ingress only the metrics."""
        self._settings, self._ports, self._cores = settings, ports, usable_cores()
        self.triton = triton
        self.presence = Presence(
            *(str(ports.address("http", p)) for p in (ports.http, ports.metrics))
        )
        self._processes = settings.process_count
        self._ingresses: Ingresses | None = None
        self._state = State({}, False, 0, {}, {})

    @property
    def is_ready(self) -> bool:
        return self._ingresses is not None and self._ingresses.have_served

    @property
    def is_direct(self) -> bool:
        return self._settings.direct

    def open(self) -> None:
        kinds, triton = (
            ("metrics",) if self._settings.direct else ("http", "grpc", "metrics"),
            self.triton,
        )
        sockets = {
            kind: listen(self._ports.host, getattr(self._ports, kind), f"--{kind}-port")
            for kind in kinds
        }
        settings = Settings(
            {kind: each.fileno() for kind, each in sockets.items()},
            triton.http,
            triton.grpc,
            triton.metrics,
            self._settings.inference_key,
        )
        self._ingresses = Ingresses(settings, sockets.values(), self._processes)

    def close(self, triton: TritonProcess | None) -> None:
        """Closes the ports once the requests in flight are answered."""
        try:
            if triton and self._settings.direct:
                triton.drain()
        finally:
            if self._ingresses:
                self._ingresses.stop(self._state)

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return list(map(psutil.Process, self._ingresses.pids if self._ingresses else ()))
        return []

    def overdue_since(self, model: str) -> float:
        if self._ingresses is None:
            return math.inf
        return min(map(self._ingresses.overdue_since, (model, crops_name(model))))

    def tell(self, slots: Mapping[str, Slot], triton_is_up: bool, restarts: int) -> None:
        ingresses = self._ingresses
        assert ingresses is not None
        routes, models, samples = {}, {}, {"boxcar_restarts": float(restarts)}
        for name, slot in slots.items():
            if slot.notice:
                models[name] = slot.notice._asdict() | {"waiting": ingresses.waiting(name)}
            if (current := slot.served or slot.prepared) is None:
                continue
            # An ensemble's requests die with the processes of the models that it calls.
            calls = current.copy.calls if isinstance(current.copy, PlainModel) else ()
            involved = [slot, *(slots[each] for each in calls if each in slots)]
            routes[name] = self._route(current)._replace(
                numeric_outputs=slot.loaded.numeric_outputs,
                paused=not triton_is_up or any(each.holds_clients for each in involved),
                deaths=restarts + sum(each.deaths for each in involved),
            )
            if isinstance(current.copy, Release) and current.copy.manifest.then:
                routes[crops_name(name)] = _crops_route(routes[name])
            pending = _series(_PENDING, model=name, version=str(current.spec.version))
            samples[pending] = ingresses.waiting(name)
            samples[_series("boxcar_repairs_total", model=name)] = slot.deaths
            for cause in _WATCHED_CAUSES if routes[name].kind == "detector" else ():
                ingresses.refusals[name, cause] += 0
        for (name, cause), count in ingresses.refusals.items():
            samples[_series("boxcar_refusals_total", cause=cause, model=name)] = count
        self._state = State(
            routes, triton_is_up, restarts, self._status(triton_is_up, models), samples
        )
        ingresses.tell(self._state)

    def serve_blank_models(self) -> None:
        """Routes the blank models of a Triton that has no supervisor. Returns once they answer."""
        assert self._ingresses is not None
        routes = dict.fromkeys((BLANK, BLANK_ENSEMBLE), _BLANK)
        self._state = State(routes, True, 0, self._status(True, {}), {})
        while not self.is_ready:
            self._ingresses.tell(self._state)
            time.sleep(0.02)

    def _status(self, triton_is_up: bool, models: Mapping[str, object]) -> dict[str, object]:
        behind = {
            "url": str(self.triton.http),
            "grpc_url": str(self.triton.grpc),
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
            route = Route("own", self._settings.max_request_bytes, 1024, 2**30, (256,))
        return route._replace(
            max_queue=math.ceil(route.max_queue / self._processes),
            max_queue_bytes=route.max_queue_bytes // self._processes,
        )


def _detector_route(release: Release, cores: int) -> Route:
    batching = release.manifest.batching
    # Triton gets enough requests for the next batch to be ready as one ends.
    widest = (batching.instances + 1) * batching.max_batch + batching.preprocess_instances
    needs_batches = release.manifest.device == "gpu" or batching.max_queue_delay_ms
    narrowest = widest if needs_batches else cores + 2
    if release.manifest.then:  # requests that wait for their crops leave the detector idle
        narrowest, widest = 2 * narrowest, 2 * widest
    return Route(
        "detector",
        _largest_request(release),
        batching.max_queue,
        batching.max_queue_bytes,
        windows=(narrowest, 2 * cores + 2, math.ceil(cores / _CORES_A_HUGE_IMAGE)),
        max_widening=max(0, widest - narrowest),
    )


def _crops_route(pipeline: Route) -> Route:
    """Crops are not compressed, so a limit that was lowered for image files does not suit them."""
    largest = max(pipeline.max_request_bytes, 2 * Limits.max_image_bytes)
    return pipeline._replace(max_request_bytes=largest)


def _largest_request(release: Release) -> int:
    """The limit on a request's bytes, which leaves room for an image in base64."""
    return release.manifest.limits.max_image_bytes * 3 // 2 + 2**16


def _series(name: str, **labels: str) -> str:
    """A series' name and labels, written as Triton writes them."""
    pairs = (f"{key}={json.dumps(labels[key], ensure_ascii=False)}" for key in sorted(labels))
    return f"{name}{{{','.join(pairs)}}}"
