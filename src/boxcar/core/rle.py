"""Masks in COCO's compressed run-length encoding.

Pixels count down each column, from the left. A mask's edges are the places where it starts or ends.
"""

import numpy as np
from numpy.typing import NDArray

from boxcar.core.arrays import Array

Size = tuple[int, int]
"""Width and height."""

_FIRST_LETTER, _SIGN, _MORE = 48, 0x10, 0x20  # a letter holds five bits


def encoded(edges: Array, size: Size) -> bytes:
    """Encodes a mask from its edges, which must be in order. Two equal edges cancel."""
    edges = np.asarray(edges, np.int64)
    if (edges[1:] == edges[:-1]).any():
        edges, repeats = np.unique(edges, return_counts=True)
        edges = edges[repeats % 2 == 1]
    bounds = np.concatenate([[0], edges[edges < size[0] * size[1]], [size[0] * size[1]]])
    runs = bounds[1:] - bounds[:-1]
    runs[3:] = runs[3:] - runs[1:-2]  # COCO stores each run's change from the one two before
    shifted = runs[:, None] >> np.arange(0, (size[0] * size[1]).bit_length() + 1, 5)
    more = (shifted < -_SIGN) | (shifted >= _SIGN)
    letters = (shifted & 0x1F) + np.where(more, _MORE + _FIRST_LETTER, _FIRST_LETTER)
    used = np.ones_like(more)
    used[:, 1:] = more[:, :-1]
    return bytes(letters[used].astype(np.uint8).tobytes())


def edges_of(counts: str) -> Array:
    """Decodes a mask to its edges: each run's start, and then its end."""
    letters = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    last = np.flatnonzero(letters & _MORE == 0)
    first = np.concatenate([[0], last[:-1] + 1])
    shifts = 5 * (np.arange(len(letters)) - np.repeat(first, last - first + 1))
    runs = np.add.reduceat((letters & 0x1F) << shifts, first)
    runs -= (letters[last] & _SIGN) << (shifts[last] + 1)
    for start in (1, 2):
        runs[start::2] = runs[start::2].cumsum()
    return np.asarray(runs.cumsum()[: len(runs) // 2 * 2])


def area_of(counts: str) -> int:
    edges = edges_of(counts)
    return int((edges[1::2] - edges[::2]).sum())


def cropped(counts: str, height: int) -> tuple[NDArray[np.bool_], int, int]:
    """Decodes a mask within its own bounds, and returns it with their left and top."""
    columns, tops, bottoms = _strips(counts, height)
    if not len(columns):
        return np.zeros((0, 0), bool), 0, 0
    left, top = int(columns[0]), int(tops.min())
    steps = np.zeros((bottoms.max() - top + 1, columns[-1] - left + 1), np.int8)
    steps[tops - top, columns - left] += 1
    steps[bottoms - top, columns - left] -= 1
    return steps[:-1].cumsum(axis=0, dtype=np.int8).view(bool), left, top


def moved(counts: str, height: int, left: int, top: int, size: Size) -> str:
    """The mask of a crop, as a mask of the image that the crop is from."""
    columns, tops, bottoms = _strips(counts, height)
    edges = np.column_stack([tops, bottoms]) + ((columns + left) * size[1] + top)[:, None]
    return encoded(edges.ravel(), size).decode()


def _strips(counts: str, height: int) -> tuple[Array, Array, Array]:
    """Each run's column, top and bottom, with a run that spans columns cut at their ends."""
    starts, ends = edges_of(counts).reshape(-1, 2).T
    spans = (ends - 1) // height - starts // height + 1
    within = np.arange(spans.sum()) - np.repeat(spans.cumsum() - spans, spans)
    columns = np.repeat(starts // height, spans) + within
    tops, bottoms = (np.repeat(each, spans) - columns * height for each in (starts, ends))
    return columns, tops.clip(0), bottoms.clip(max=height)
