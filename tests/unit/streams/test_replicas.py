import socket

import pytest

from boxcar.core.errors import UsageError
from boxcar.streams.replicas import Replica


def test_the_ordinal_is_the_end_of_a_pods_name(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "boxcar-gateway-2.cluster.example")
    assert Replica.of(None, 3) == Replica(2, 3)
    with pytest.raises(UsageError, match="--replicas is 2"):
        Replica.of(None, 2)


def test_a_host_with_another_name_must_say_its_ordinal(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "boxcar-7d4b9c-x2x9z")
    with pytest.raises(UsageError, match="needs --ordinal"):
        Replica.of(None, 2)
