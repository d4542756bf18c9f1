import threading
from concurrent.futures import Future

import numpy as np
import pytest

from boxcar.core.contract import PHRASE_VECTORS
from boxcar.core.errors import OverloadedError
from boxcar.steps.phrase_cache import MAX_CACHED_PHRASES, PhraseCache


class Encoder:
    """A phrase is a number, which is its vector. 0 waits to be released, and -1 fails once."""

    def __init__(self):
        self.encoded, self.release = [], threading.Event()

    def tokens(self, phrase):
        return [int(phrase)]

    def __call__(self, phrases):
        self.encoded += [number for (number,) in phrases]
        if [0] in phrases:
            assert self.release.wait(30)
        if [-1] in phrases and self.encoded.count(-1) == 1:
            raise MemoryError
        return np.array(phrases, np.float32)


@pytest.fixture
def encoder():
    yield (made := Encoder())
    made.release.set()


def vectors(answer):
    outputs = answer.result(30) if isinstance(answer, Future) else answer
    return outputs[PHRASE_VECTORS].ravel().tolist()


def test_a_slow_phrase_holds_up_only_those_who_ask_for_it(encoder):
    cache = PhraseCache(encoder, 0)
    assert vectors(cache(["1"])) == [1]
    slow, same = cache(["0", "1"]), cache(["2", "0"])
    assert cache(["1"]) == {PHRASE_VECTORS: [[[1]]]}
    assert vectors(cache(["3", "1", "3"])) == [3, 1, 3]
    assert not (slow.done() or same.done())
    encoder.release.set()
    assert (vectors(slow), vectors(same), sorted(encoder.encoded)) == ([0, 1], [2, 0], [0, 1, 2, 3])


def test_the_phrase_that_was_used_longest_ago_is_forgotten(encoder):
    cache = PhraseCache(encoder, 0)
    for numbers in (range(1, MAX_CACHED_PHRASES + 1), [1], [9999], [1], [2]):
        assert vectors(cache(list(map(str, numbers)))) == list(numbers)
    assert (encoder.encoded.count(1), encoder.encoded.count(2)) == (1, 2)


def test_a_failure_is_not_kept(encoder):
    cache = PhraseCache(encoder, 0)
    with pytest.raises(MemoryError):
        vectors(cache(["-1"]))
    assert vectors(cache(["-1"])) == [-1]


def test_only_so_many_requests_wait(encoder):
    cache = PhraseCache(encoder, 3)
    waiting = [cache(["0"]) for _ in range(35)]
    with pytest.raises(OverloadedError):
        cache(["5"])
    encoder.release.set()
    assert [vectors(each) for each in waiting] == [[0]] * 35
    assert vectors(cache(["5"])) == [5]
