"""Splitting the cameras among the replicas of a service, which do not talk to each other."""

from __future__ import annotations

import logging
import re
import socket
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, ValidationError

from boxcar.core.cache import locked
from boxcar.core.errors import FileError, UsageError
from boxcar.core.files import write_atomically
from boxcar.core.text_file import read_text

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _Assignment(BaseModel):
    """The content of the file that records which replica reads each stream."""

    format_version: int = FORMAT_VERSION
    replicas: int
    owners: dict[str, NonNegativeInt] = {}


@dataclass(frozen=True)
class Replica:
    """This gateway's place among the replicas, and the rule for which of them reads a stream."""

    ordinal: int = 0
    count: int = 1
    owners: Mapping[str, int] = field(default_factory=dict)
    """The ordinal for each stream that the streams file had at the first start."""

    @classmethod
    def of(cls, ordinal: int | None, count: int | None) -> Replica:
        """Checks the flags. With no ordinal, it is read from the end of the host's name."""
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

    def with_assignment(self, listed: Sequence[str], path: Path) -> Replica:
        """Assigns the file's streams to the replicas round-robin, and stores that in `path`.

        A stored assignment is reused, so an edit of the streams file moves no camera.
        """
        if self.count == 1:
            return self
        owners = {name: place % self.count for place, name in enumerate(listed)}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with locked(path.parent):  # replicas may share a volume
                if (earlier := self._stored_owners(path)) is not None:
                    return replace(self, owners=earlier)
                assignment = _Assignment(replicas=self.count, owners=owners)
                write_atomically(path, assignment.model_dump_json(indent=2) + "\n")
        except OSError as error:
            log.warning(
                "%s cannot be written (%s), so a change to the streams file may move cameras.",
                path,
                error.strerror,
            )
        return replace(self, owners=owners)

    def owner(self, stream: str) -> int:
        """Returns the ordinal that reads a stream. An unassigned stream goes by its id's hash."""
        return self.owners.get(stream, zlib.crc32(stream.encode())) % self.count

    def _stored_owners(self, path: Path) -> dict[str, int] | None:
        if not path.exists():
            return None
        try:
            assignment = _Assignment.model_validate_json(read_text(path))
        except ValidationError:
            raise FileError(f"{path} is damaged. Copy another replica's over it.") from None
        if assignment.format_version > FORMAT_VERSION:
            raise FileError(f"{path} is from a newer boxcar. Upgrade boxcar to use it.")
        if assignment.replicas == self.count:
            return assignment.owners
        log.warning("There were %d replicas, so the cameras are reassigned.", assignment.replicas)
        return None
