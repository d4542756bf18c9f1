"""The detectors that Triton serves, as the gateway sees them."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from boxcar.client.address import Address
from boxcar.client.asynchronous import about_crops
from boxcar.client.canary import send_canary
from boxcar.client.description import Description
from boxcar.client.pool import Caller, ConnectionPool
from boxcar.client.statistics import totals_of
from boxcar.client.status import described_detectors, supervised_status
from boxcar.core.contract import (
    WANTS_TIMING_PARAMETER,
    crops_name,
    is_unknown_model,
    without_staged,
)
from boxcar.core.detections import Detections
from boxcar.core.errors import BoxcarError, RequestError, UnavailableError
from boxcar.core.options import Options
from boxcar.core.phrases import is_own_model
from boxcar.gateway.latencies import Latencies
from boxcar.streams.detector_access import Answer
from boxcar.streams.stream import served_model

_REFRESH_SECONDS = 2.0
_FRESH_SECONDS, _MIN_CANARY_SECONDS = 0.5, 3.0
_REMOTE_ATTEMPTS = 3
# Traces of cameras' frames would flood a collector, so their parent span is marked as not sampled.
_NOT_SAMPLED = {"traceparent": f"00-{'1' * 32}-{'1' * 16}-00"}
_INTERNAL = ("build", "resize", "at_once", "outputs", "then")


@dataclass
class Detector:
    """One served detector: its description, and how its latest requests fared."""

    name: str
    description: Description
    succeeded_at: float = -math.inf
    failed_at: float = -math.inf
    canary_timeout: float = 60
    """The timeout for a canary, in seconds. It is a few times what the last one took."""
    newest_seen: int | None = None
    """The last version that answered a request before it was described."""
    describing: asyncio.Task[None] | None = None
    """The task that fetches that version's description."""

    def to_dict(self) -> dict[str, Any]:
        """Returns its entry in `GET /models`."""
        labels, defaults = self.description.labels, asdict(Options.of(self.description.defaults))
        defaults["classes"] = [labels[index] for index in defaults["classes"]]
        defaults["class_confidence"] = {labels[i]: at for i, at in defaults["class_confidence"]}
        described = {k: value for k, value in vars(self.description).items() if k not in _INTERNAL}
        then = {"then": list(map(asdict, self.description.then))} if self.description.then else {}
        prompts = {"prompts": True} if self.description.has_prompts else {}
        return {"name": self.name} | described | {"defaults": defaults} | then | prompts


class Detectors:
    """The gateway's client of Triton, and its list of the detectors that Triton serves.

    The routes and the streams send all their images through `detect`. A background task refreshes
    `served` every two seconds, and an answer from an unknown version starts a refresh at once.
    While Triton is unreachable the last list stays, so callers get 503 and not 404.

    `problem` is the check behind `GET /ready`. It sends a canary, a small test image, to each
    detector that has not answered a real request just now.
    """

    def __init__(self, address: Address, is_remote: bool, is_traced: bool) -> None:
        self._stream_caller = Caller(None, _NOT_SAMPLED if is_traced else {})
        self._address = address
        self.latencies = Latencies()
        self.served: dict[str, Detector] = {}
        self.are_unreachable = False
        self._triton = ConnectionPool(address, _REMOTE_ATTEMPTS if is_remote else 1)
        self._readiness_check: asyncio.Task[str | None] | None = None

    async def __aenter__(self) -> Detectors:
        await self._refresh()
        self._refresher = asyncio.create_task(self._refresh_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._refresher.cancel()
        self._triton.close()

    def named(self, name: str | None) -> Detector:
        """Returns this detector, or the default one. Raises `UsageError` if it is unknown."""
        return self.served[served_model(name, self.labels())]

    def labels(self) -> dict[str, Sequence[str]]:
        if not self.served:
            raise UnavailableError("No detector is served yet. Try again shortly.")
        return {name: detector.description.labels for name, detector in self.served.items()}

    def describe(self, name: str | None) -> tuple[str, Description]:
        detector = self.named(name)
        return detector.name, detector.description

    async def detect(
        self,
        name: str | None,
        image: bytes,
        options: Mapping[str, str],
        caller: Caller | None = None,
    ) -> Answer:
        detector, parameters = self.named(name), {**options, WANTS_TIMING_PARAMETER: "1"}
        try:
            found, version, timing = await self._triton.infer(
                detector.name, image, parameters, caller or self._stream_caller
            )
        except RequestError:
            raise
        except BoxcarError as error:
            detector.failed_at = time.monotonic()
            if is_unknown_model(str(error)):  # it may just have been removed
                await self._refresh()
            raise
        detector.succeeded_at = time.monotonic()
        if version not in (detector.description.version, detector.newest_seen):
            detector.newest_seen = version
            detector.describing = asyncio.create_task(self._refresh())
        if timing:
            self.latencies.count_timing(detector.name, timing)
        return Answer(found, detector.name, version, timing)

    async def wait_for_description(self, name: str) -> None:
        """Waits until the version that answered last has been described.

        `detect` only starts that work, as most callers need nothing but the answer.
        """
        if describing := self.named(name).describing:
            await asyncio.shield(describing)

    async def run_crops(self, name: str | None, crops: bytes) -> Detections:
        try:
            model = crops_name(self.named(name).name)
            return (await self._triton.infer(model, crops, {}, self._stream_caller)).found
        except BoxcarError as error:
            raise about_crops(error) from error

    async def problem(self) -> str | None:
        """Says why the detectors are not ready, or None if they are.

        Callers share one check, because anyone may call it without a key.
        """
        if self._readiness_check is None or self._readiness_check.done():
            self._readiness_check = asyncio.create_task(self._check_readiness())
        return await asyncio.shield(self._readiness_check)

    async def _check_readiness(self) -> str | None:
        for detector in [self.served[name] for name in without_staged(self.served)]:
            started = time.monotonic()
            if is_own_model(detector.description.labels):  # it may refuse a test picture
                continue
            if detector.succeeded_at > max(detector.failed_at, started - _FRESH_SECONDS):
                continue
            try:
                await asyncio.to_thread(
                    send_canary, self._address, detector.name, detector.canary_timeout
                )
                detector.succeeded_at = time.monotonic()
                took = detector.succeeded_at - started
                detector.canary_timeout = max(_MIN_CANARY_SECONDS, 4 * took)
            except BoxcarError:
                # Behind a long queue the canary fails, while other requests show that it works.
                if not await self._is_answering_others(detector):
                    return "Inference fails, or takes too long."
        return None if self.served else "Triton is starting."

    async def _is_answering_others(self, detector: Detector) -> bool:
        with suppress(BoxcarError):
            before = await self._success_count(detector.name)
            await asyncio.sleep(2 * _FRESH_SECONDS)
            return await self._success_count(detector.name) > before
        return False

    async def _success_count(self, name: str) -> int:
        return (await asyncio.to_thread(totals_of, self._address, name)).succeeded

    async def _refresh_loop(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        """Asks Triton what it serves. If it does not answer, the last list stays."""
        is_answering = False
        with suppress(BoxcarError):
            status = await asyncio.to_thread(supervised_status, self._address)
            if status is None or status["triton"]["up"]:
                described = await asyncio.to_thread(described_detectors, self._address)
                # A bare Triton that lists no detector is still starting.
                if is_answering := bool(status or described):
                    self._update_served(described, status["models"] if status else ())
        self.are_unreachable = not is_answering

    def _update_served(self, described: Mapping[str, Description], known: Collection[str]) -> None:
        """Updates `served`. A model in `known` stays even if undescribed, as it may be loading."""
        served = {name: each for name, each in self.served.items() if name in {*described, *known}}
        for name, description in described.items():
            served.setdefault(name, Detector(name, description)).description = description
        self.served = dict(sorted(served.items()))
