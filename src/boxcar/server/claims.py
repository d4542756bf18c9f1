"""Who may load and unload models just now: one party for each detector, or a restart alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Claims:
    def __init__(self) -> None:
        self.names: frozenset[str] = frozenset()
        self._on_everything = False
        self._changed = threading.Condition()

    @contextmanager
    def one(self, name: str) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not (self._on_everything or name in self.names))
            self.names |= {name}
        try:
            yield
        finally:
            with self._changed:
                self.names -= {name}
                self._changed.notify_all()

    @contextmanager
    def everything(self) -> Iterator[None]:
        with self._changed:
            self._on_everything = True
            self._changed.wait_for(lambda: not self.names)
        try:
            yield
        finally:
            with self._changed:
                self._on_everything = False
                self._changed.notify_all()
