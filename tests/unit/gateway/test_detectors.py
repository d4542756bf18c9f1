"""The gateway's list of detectors, with a stand-in for Triton."""

import asyncio

from boxcar.client.address import Address
from boxcar.gateway.detectors import Detector, Detectors

from tests.support.stages import description_of, detections


def test_a_new_versions_first_answer_does_not_wait_for_its_description(monkeypatch):
    async def scenario():
        async def infer(*_):
            return detections([]), 2, None

        async def refresh():
            await triton_describes.wait()
            detectors.served["detect"].description = description_of(version=2)

        triton_describes = asyncio.Event()
        detectors = Detectors(Address.parse("triton.example"), is_remote=False, is_traced=False)
        detectors.served = {"detect": Detector("detect", description_of(version=1))}
        monkeypatch.setattr(detectors._triton, "infer", infer)
        monkeypatch.setattr(detectors, "_refresh", refresh)

        answer = await asyncio.wait_for(detectors.detect("detect", b"", {}), 5)
        assert (answer.version, detectors.describe("detect")[1].version) == (2, 1)
        triton_describes.set()
        await detectors.wait_for_description("detect")
        assert detectors.describe("detect")[1].version == 2

    asyncio.run(scenario())
