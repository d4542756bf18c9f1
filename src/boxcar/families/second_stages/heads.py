"""A model that finds no objects, with all the heads that a pipeline uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.second_stage import Head
from boxcar.families.family import Family, Open
from boxcar.families.second_stages.kind import Kind
from boxcar.families.tail import Tail


class Heads(Family):
    """A second stage's model, presented to the compiler as one more `Family`.

    It holds one `Kind` for each pipeline entry that uses the model, and joins their rows into one
    table of candidates. Each head's class ids continue from those of the head before it.
    `analyse_heads` makes it, and `heads()` goes into the manifest, so that the last step can
    divide the rows again.
    """

    name = "second-stage"
    confidence = 0.05

    def __init__(self, kinds: Sequence[Kind], source: str | None = None) -> None:
        """`source` says where the recipe comes from. It is None if only the entries give it."""
        super().__init__(kinds[0].export)
        self.kinds, self.source = kinds, source
        if self.own_columns():
            self.task = "vector"

    def heads(self) -> dict[str, Head]:
        firsts = accumulate((kind.classes() for kind in self.kinds), initial=0)
        pairs = zip(self.kinds, firsts, strict=False)
        return {kind.settings.key: kind.head(first_class) for kind, first_class in pairs}

    def fits(self) -> bool:
        return all(kind.fits() for kind in self.kinds)

    def evidence(self) -> list[str]:
        lines = [line for kind in self.kinds for line in kind.evidence()]
        return [*lines, self.source] if self.source else lines

    def left_open(self) -> set[Open]:
        return set() if self.source else {"size", "resize", "channel order", "mean"}

    def classes(self) -> int:
        return sum(kind.classes() for kind in self.kinds)

    def own_columns(self) -> int:
        return max(kind.own_columns() for kind in self.kinds)

    def describe(self) -> str:
        return " and ".join(kind.name for kind in self.kinds)

    def write_tail(self, tail: Tail) -> Value:
        if len(self.kinds) == 1:
            return self.kinds[0].write_tail(tail)
        g, columns, parts = tail.graph, BOX_COLUMNS + self.own_columns(), []
        for kind, head in zip(self.kinds, self.heads().values(), strict=True):
            missing = self.own_columns() - kind.own_columns()
            padded = g.op("Pad", kind.write_tail(tail), [0, 0, 0, 0, 0, missing])
            parts.append(g.op("Add", padded, self._offset_of(head)))
        table = g.concat(*parts, axis=1)
        tail.candidates = sum(kind.rows() for kind in self.kinds)
        order = g.top_k(g.op("Gather", table, 4, axis=2), tail.candidates)[1]
        return tail.rows_at(table, order, columns)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        if len(self.kinds) == 1:
            return self.kinds[0].decode(outputs, width, height)
        parts = []
        for kind, head in zip(self.kinds, self.heads().values(), strict=True):
            rows = kind.decode(outputs, width, height)
            best = rows[np.argsort(-rows[:, 4], kind="stable")[: kind.rows()]]
            missing = self.own_columns() - kind.own_columns()
            parts.append(np.pad(best, ((0, 0), (0, missing))) + self._offset_of(head))
        return np.vstack(parts)

    def _offset_of(self, head: Head) -> Array:
        offset = np.zeros(BOX_COLUMNS + self.own_columns(), np.float32)
        offset[5] = head.first_class
        return offset
