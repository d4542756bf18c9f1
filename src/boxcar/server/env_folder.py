"""Finding the folder that Triton's Python backend makes for packed environments.

It is `/tmp/python_env_XXXXXX` whatever TMPDIR says, Triton does not log its name, and only a Triton
that exits by itself deletes it. The backend makes it before its first shared memory region.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


class EnvFolder:
    """Finds a Triton's folder by comparing listings. Make one just before that Triton starts."""

    def __init__(self, parent: Path = Path("/tmp")) -> None:
        self._parent = parent
        self._earlier = self._names()

    def find(self) -> Path | None:
        """The folder that has appeared. Call this once Triton has made it.

        It returns None if another Triton of this user made one too, as either could be ours.
        """
        own = []
        for name in self._names() - self._earlier:
            with suppress(OSError):
                if (self._parent / name).lstat().st_uid == os.geteuid():
                    own.append(self._parent / name)
        return own[0] if len(own) == 1 else None

    def _names(self) -> set[str]:
        return {each.name for each in self._parent.glob("python_env_??????")}
