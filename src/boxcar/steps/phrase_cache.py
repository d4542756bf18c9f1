"""Encoding each phrase once, without making other requests wait."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from boxcar.core.arrays import Array, Outputs
from boxcar.core.contract import OVERLOADED, PHRASE_VECTORS
from boxcar.core.errors import OverloadedError
from boxcar.steps.text_encoder import TextEncoder, Tokens

MAX_CACHED_PHRASES = 4096
_THREADS = 32


class PhraseCache:
    """Gives the vectors of a request's phrases, for the text encoder's step.

    It keeps the phrases that were used last, each as a future. A request whose phrases are all
    encoded is answered at once. Any other gets a thread, which encodes its new phrases and waits
    for those that an earlier request is encoding. Only the step's own thread calls it.
    """

    def __init__(self, encoder: TextEncoder, max_waiting: int) -> None:
        self._encoder = encoder
        self._vectors: OrderedDict[str, Future[Array]] = OrderedDict()
        self._threads = ThreadPoolExecutor(_THREADS, "phrases")
        self._room = threading.Semaphore(_THREADS + max_waiting)

    def __call__(self, phrases: Sequence[str]) -> Outputs | Future[Outputs]:
        new = {each: self._encoder.tokens(each) for each in phrases if not self._has(each)}
        is_ready = not new and all(self._vectors[each].done() for each in phrases)
        if not (is_ready or self._room.acquire(blocking=False)):
            raise OverloadedError(OVERLOADED)
        work = {Future[Array](): tokens for tokens in new.values()}
        self._vectors.update(zip(new, work, strict=True))
        wanted = [self._vectors[each] for each in phrases]
        for each in phrases:
            self._vectors.move_to_end(each)
        while len(self._vectors) > MAX_CACHED_PHRASES:
            self._vectors.popitem(last=False)
        return _stacked(wanted) if is_ready else self._threads.submit(self._encode, work, wanted)

    def close(self) -> None:
        self._threads.shutdown()

    def _has(self, phrase: str) -> bool:
        """Whether it is encoded, or soon will be. One that failed is tried again."""
        vector = self._vectors.get(phrase)
        return vector is not None and not (vector.done() and vector.exception())

    def _encode(self, work: Mapping[Future[Array], Tokens], wanted: list[Future[Array]]) -> Outputs:
        try:
            vectors = self._encoder(list(work.values())) if work else ()
        except Exception as error:  # noqa: BLE001  # each request that waits is answered with it
            for future in work:
                future.set_exception(error)
        else:
            for future, vector in zip(work, vectors, strict=True):
                future.set_result(vector.copy())  # a view would keep its whole batch alive
        try:
            return _stacked(wanted)
        finally:
            self._room.release()


def _stacked(vectors: Sequence[Future[Array]]) -> Outputs:
    return {PHRASE_VECTORS: np.stack([each.result() for each in vectors])[None]}
