"""The detectors that Triton serves, as the gateway sees them."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from boxcar.client.address import Address
from boxcar.client.asynchronous import AsyncClient, Description
from boxcar.client.canary import send_canary
from boxcar.client.statistics import totals_of
from boxcar.client.status import server_status
from boxcar.client.wire.pool import ConnectionPool
from boxcar.core.errors import BoxcarError, RequestError, UnavailableError
from boxcar.core.options import Options
from boxcar.streams.detecting import Answer
from boxcar.streams.stream import served_model

_REFRESH_SECONDS = 2.0
_FRESH_SECONDS, _CANARY_SECONDS = 0.5, 3.0
_INTERNAL = ("build", "resize", "at_once")


@dataclass
class Detector:
    name: str
    description: Description
    succeeded_at: float = -math.inf
    failed_at: float = -math.inf
    patience: float = 60
    """Seconds for a canary; a few times what the last one took."""

    def to_dict(self) -> dict[str, Any]:
        labels, defaults = self.description.labels, asdict(Options.of(self.description.defaults))
        defaults["classes"] = [labels[index] for index in defaults["classes"]]
        defaults["class_confidence"] = {labels[i]: at for i, at in defaults["class_confidence"]}
        described = {k: value for k, value in vars(self.description).items() if k not in _INTERNAL}
        return {"name": self.name} | described | {"defaults": defaults}


class Detectors:
    def __init__(self, url: str) -> None:
        self._url, self._address = url, Address.parse(url)
        self.served: dict[str, Detector] = {}
        self._triton = ConnectionPool(self._address)
        self._check: asyncio.Task[str | None] | None = None

    async def __aenter__(self) -> Detectors:
        await self._refresh()
        self._follower = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._follower.cancel()

    def named(self, name: str | None) -> Detector:
        return self.served[served_model(name, list(self.labels()))]

    def labels(self) -> dict[str, list[str]]:
        if not self.served:
            raise UnavailableError("Triton is starting. Try again shortly.")
        return {name: detector.description.labels for name, detector in self.served.items()}

    def describe(self, name: str | None) -> tuple[str, Description]:
        detector = self.named(name)
        return detector.name, detector.description

    async def detect(self, name: str | None, image: bytes, options: Mapping[str, str]) -> Answer:
        detector = self.named(name)
        try:
            found, version = await self._triton.infer(detector.name, image, options)
        except RequestError:
            raise
        except BoxcarError:
            detector.failed_at = time.monotonic()
            raise
        detector.succeeded_at = time.monotonic()
        return Answer(found, detector.name, version)

    async def problem(self) -> str | None:
        """None while real inferences succeed. Callers share one check, as it needs no key."""
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(self._checked())
        return await asyncio.shield(self._check)

    async def _checked(self) -> str | None:
        for detector in list(self.served.values()):
            started = time.monotonic()
            if detector.succeeded_at > max(detector.failed_at, started - _FRESH_SECONDS):
                continue
            try:
                await asyncio.to_thread(
                    send_canary, self._address, detector.name, detector.patience
                )
                detector.succeeded_at = time.monotonic()
                detector.patience = max(_CANARY_SECONDS, 4 * (detector.succeeded_at - started))
            except BoxcarError:
                # Behind a long queue the canary fails, while other requests show that it works.
                if not await self._is_answering_others(detector):
                    return "Inference fails, or takes too long."
        return None if self.served else "Triton is starting."

    async def _is_answering_others(self, detector: Detector) -> bool:
        with suppress(BoxcarError):
            before = await self._answered(detector.name)
            await asyncio.sleep(2 * _FRESH_SECONDS)
            return await self._answered(detector.name) > before
        return False

    async def _answered(self, name: str) -> int:
        return (await asyncio.to_thread(totals_of, self._address, name)).succeeded

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        """While Triton is away, what it last served stands, so callers get a 503 and not a 404."""
        with suppress(BoxcarError):
            models = await asyncio.to_thread(server_status, self._address)
            served = {}
            for model in (model for model in models if model.is_detector):
                name, known = model.name, self.served.get(model.name)
                async with AsyncClient(self._url, name, retry_for=0) as client:
                    description = await client._describe()
                served[name] = known or Detector(name, description)
                served[name].description = description
            self.served = served or self.served
