"""Which detector a stream uses. One that names none stays with the first that it got."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from boxcar.core.errors import UsageError
from boxcar.streams.stream import Stream, about, served_model

log = logging.getLogger(__name__)


class ModelChoice:
    def __init__(self, earlier: str | None) -> None:
        self.name = earlier
        """The detector that it used last, perhaps before a restart."""
        self._is_settled = False

    def for_stream(self, stream: Stream, served: Mapping[str, Sequence[str]]) -> str:
        """Raises `UsageError` if that is not served. After a restart, another may replace it."""
        if stream.model is None and self.name and (self.name in served or self._is_settled):
            if self.name not in served:
                raise UsageError(
                    f"Its detector, {self.name}, is no longer served. Serve it again, or set the "
                    f"stream's model to one of: {', '.join(served)}."
                )
            return self.name
        return served_model(stream.model, served)

    def checked(self, stream: Stream, served: Mapping[str, Sequence[str]]) -> str:
        """Like `for_stream`, and checks the settings against it. Raises `SettingError`."""
        with about("model"):
            name = self.for_stream(stream, served)
        stream.check(served[name])
        return name

    def use(self, stream: Stream, name: str) -> bool:
        """Records the detector that `for_stream` gave. Returns whether that is a change."""
        earlier, self.name, self._is_settled = self.name, name, True
        if stream.model is None and earlier not in (None, name):
            log.warning("Stream %s now uses %s, as %s is not served.", stream.id, name, earlier)
        return earlier != name
