"""Decides which detector a stream uses."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from boxcar.core.errors import UsageError
from boxcar.streams.stream import Stream, about, served_model

log = logging.getLogger(__name__)


class ModelChoice:
    """A stream's detector. A stream that names no model keeps the first one that it was given.

    So a detector that is added to the server never changes what a camera detects.
    """

    def __init__(self, previous: str | None) -> None:
        self.name = previous
        """The detector that the stream used last, perhaps before a restart."""
        self._is_used_in_this_run = False

    def for_stream(self, stream: Stream, served: Mapping[str, Sequence[str]]) -> str:
        """Returns the detector's name, and raises `UsageError` if it is not served.

        Only after a restart may another detector replace one that is gone.
        """
        if stream.model is None and self.name:
            if self.name in served:
                return self.name
            if self._is_used_in_this_run:
                raise UsageError(
                    f"Its detector, {self.name}, is no longer served. Serve it again, or set the "
                    f"stream's model to one of: {', '.join(served)}."
                )
        return served_model(stream.model, served)

    def checked(self, stream: Stream, served: Mapping[str, Sequence[str]]) -> str:
        """Like `for_stream`, and checks the settings against it. Raises `SettingError`."""
        with about("model"):
            name = self.for_stream(stream, served)
        stream.check(served[name])
        return name

    def use(self, stream: Stream, name: str) -> bool:
        """Records the detector that `for_stream` gave. Returns whether that is a change."""
        previous, self.name, self._is_used_in_this_run = self.name, name, True
        if stream.model is None and previous not in (None, name):
            log.warning("Stream %s now uses %s, as %s is not served.", stream.id, name, previous)
        return previous != name
