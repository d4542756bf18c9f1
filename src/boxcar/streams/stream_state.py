"""What the event store keeps of a stream, so that it goes on after a restart."""

from __future__ import annotations

import hashlib
import os
import secrets
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from boxcar.streams.sources.source import Source
from boxcar.streams.stages.counts import Series
from boxcar.streams.stages.places import Place

_IDENTIFYING_BYTES = 2**16


class Progress(BaseModel):
    """How far a recording has been played."""

    recording: str
    """A hash that tells it from other recordings."""
    play: str = Field(default_factory=lambda: secrets.token_hex(6))
    """Starts the ids of its frames' events, so that a frame which is sent again keeps its id."""
    frames: int = 0
    is_finished: bool = False


class StreamState(BaseModel):
    next_track_id: int = 1
    """No track has had this id or a higher one."""
    counts: list[tuple[Series, int]] = []
    places: list[Place] = []
    directions: dict[str, tuple[str, str]] = {}
    """Those of each line that has seen a frame, by its id."""
    last_event: str | None = None
    closing: dict[str, Any] | None = None
    """The event that ends its open visits, without its ids."""
    progress: Progress | None = None
    model: str | None = None
    """The detector that it used last."""
    secret: str = Field(default_factory=secrets.token_hex)
    """Goes into its revisions, so that they tell nothing of its password."""


def identity_of(source: Source) -> str:
    """A file is known by its size and its first bytes, so that a copy of it is not played again."""
    known = os.fsencode(source.location)
    if source.kind == "file":
        with suppress(OSError), open(source.location, "rb") as file:  # noqa: PTH123
            known = b"%d " % os.fstat(file.fileno()).st_size + file.read(_IDENTIFYING_BYTES)
    return hashlib.sha256(known).hexdigest()[:16]
