import pytest

import boxcar
from boxcar.client.address import Address


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("localhost", "http://localhost:8000"),
        ("HTTP://[::1]:9/", "http://[::1]:9"),
        ("https://host/triton/v2/models/detect/infer", "https://host:443/triton"),
        ("grpc://host", "grpc://host:8001"),
    ],
)
def test_urls(written, meant):
    assert str(Address.parse(written)) == meant


@pytest.mark.parametrize("written", ["", "ftp://host", "host:port", "http://me:secret@host"])
def test_bad_urls(written):
    with pytest.raises(boxcar.UsageError) as raised:
        boxcar.Client(written)
    assert "secret" not in str(raised.value)
