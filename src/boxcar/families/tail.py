"""The end of a rewritten graph, which gives the best K candidates as [B, K, columns]."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx_ir import Value

from boxcar.families.channels import Channels
from boxcar.graph.builder import GraphBuilder

# TensorRT's largest TopK. On a CPU, `EveryCandidate` lifts the limit.
MAX_CANDIDATES = 3840


@dataclass
class Tail:
    """What a family needs to append its operators to a graph, and what it leaves for the compiler.

    `rewrite` makes one and passes it to `Family.write_tail`. The fields from `candidates` on are
    set while the tail is written. The compiler's passes read them to find their places.
    """

    graph: GraphBuilder
    outputs: Mapping[str, Value]
    """The export's own outputs, by name."""
    channels: Channels
    batch: Value
    """The batch size, as a vector of one."""
    size: Value
    """The input's width and height, as a vector of two."""
    rectangular: bool
    candidates: int = 0
    """K, the number of candidates."""
    picked: Value = field(init=False)
    """Which of the export's rows the K are, [B, K]."""
    best_scores: Value | None = None
    """Their scores. None where K is the family's own choice, and so must stay."""
    anchor_scores: Value | None = None
    """A dense head's best score at every anchor. `LazyBoxes` starts from it."""

    def output(self, name: str) -> Value:
        """One of the export's outputs, in float32."""
        return self.graph.to_float(self.outputs[name])

    def best(self, scores: Value, count: int, may_be_fewer: bool) -> tuple[Value, Value]:
        """Picks the best `count` rows. Returns their scores and their numbers, each [B, K]."""
        g = self.graph
        self.candidates = count
        if not may_be_fewer:
            self.best_scores, self.picked = g.top_k(scores, count)
            return self.best_scores, self.picked
        # Filler scores -1, which no threshold keeps, and points at some real row.
        self.best_scores, rows = g.top_k(g.op("Pad", scores, [0, 0, 0, count], -1.0), count)
        self.picked = g.op("Mod", rows, g.sides(scores, 1))
        return self.best_scores, self.picked

    def rows_at(self, table: Value, rows: Value, columns: int) -> Value:
        """These rows, [B, K], of a table [B, rows, columns]."""
        g = self.graph
        # Flat, because OpenVINO wrongly drops a Slice that feeds GatherElements directly.
        places = g.op("Add", g.op("Mul", g.unsqueeze(rows, 2), columns), range(columns))
        flat_table, flat_places = (g.op("Reshape", each, [0, -1]) for each in (table, places))
        picked = g.op("GatherElements", flat_table, flat_places, axis=1)
        return g.op("Reshape", picked, [0, -1, columns])

    def joined(self, boxes: Value, scores: Value, class_ids: Value) -> Value:
        """The first six columns of the candidates."""
        g = self.graph
        return g.concat(boxes, g.unsqueeze(scores, 2), g.unsqueeze(g.to_float(class_ids), 2))
