"""A cancelled request ends, whatever it was waiting for."""

import asyncio
import socket

from boxcar.client.address import Address
from boxcar.client.pool import ConnectionPool


def test_a_request_that_is_cancelled_as_it_connects_does_not_go_on():
    async def is_cancelled_after(turns, address):
        task = asyncio.create_task(ConnectionPool(address).infer("detect", b"image", {}))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=5)
        return task.cancelled()

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = Address.parse(f"127.0.0.1:{silent.getsockname()[1]}")
        missed = [n for n in range(20) if not asyncio.run(is_cancelled_after(n, address))]
    assert missed == []
