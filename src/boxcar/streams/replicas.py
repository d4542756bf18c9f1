"""Splitting the cameras among the replicas of a service, which do not talk to each other."""

from __future__ import annotations

import re
import socket
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from boxcar.core.errors import UsageError


@dataclass(frozen=True)
class Replica:
    ordinal: int = 0
    count: int = 1

    @classmethod
    def of(cls, ordinal: int | None, count: int | None) -> Replica:
        if count is None:
            if ordinal is not None:
                raise UsageError("--ordinal goes with --replicas N.")
            return cls()
        if ordinal is None and count > 1:
            name = socket.gethostname().partition(".")[0]
            if not (ending := re.search(r"-([0-9]{1,4})$", name)):
                raise UsageError(
                    f"--replicas needs --ordinal here, as the host's name, {name}, does not end in "
                    "one as a StatefulSet's pods do."
                )
            ordinal = int(ending[1])
        if (ordinal or 0) >= count:
            raise UsageError(
                f"This is replica {ordinal}, counted from 0, but --replicas is {count}. Set that "
                "to the number of replicas, on each of them."
            )
        return cls(ordinal or 0, count)

    def owner(self, stream: str, listed: Sequence[str]) -> int:
        """The replica that reads a stream.

        The file's are dealt out in turn, and others go by a hash.
        """
        place = listed.index(stream) if stream in listed else zlib.crc32(stream.encode())
        return place % self.count
