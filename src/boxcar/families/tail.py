"""The operators that end every rewritten graph in the best K candidates, [B, K, 6]."""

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
    graph: GraphBuilder
    outputs: Mapping[str, Value]
    """The export's own, by name."""
    channels: Channels
    batch: Value
    """The batch size, as a vector of one."""
    size: Value
    """The input's width and height, as a vector of two."""
    rectangular: bool
    candidates: int = 0
    """K, once the tail is written."""
    picked: Value = field(init=False)
    """Which of the export's rows the K are, [B, K]."""
    best_scores: Value | None = None
    """Their scores. None where K is the family's own choice, and so must stay."""
    anchor_scores: Value | None = None
    """A dense head's best score at every anchor, once the tail is written."""

    def output(self, name: str) -> Value:
        """One of the export's outputs, in float32."""
        return self.graph.to_float(self.outputs[name])

    def corners(self, centres_and_sizes: Value) -> Value:
        g = self.graph
        centres = g.slice(centres_and_sizes, 0, 2)
        half_sizes = g.op("Mul", g.slice(centres_and_sizes, 2, 4), 0.5)
        return g.concat(g.op("Sub", centres, half_sizes), g.op("Add", centres, half_sizes))

    def in_pixels(self, fractions: Value) -> Value:
        g = self.graph
        return g.op("Mul", fractions, g.to_float(g.concat(self.size, self.size)))

    def best_anchors(self, boxes: Value, scores: Value, class_ids: Value, anchors: int) -> Value:
        """For dense heads, whose boxes are centres and sizes, and fewer on a thin input."""
        self.anchor_scores = scores
        best, rows = self.best(scores, min(anchors, MAX_CANDIDATES), self.rectangular)
        return self.joined(self.corners(self.rows_at(boxes, rows)), best, self._at(class_ids, rows))

    def best_rows(
        self, boxes: Value, scores: Value, class_ids: Value, count: int, may_be_fewer: bool = False
    ) -> Value:
        best, rows = self.best(scores, min(count, MAX_CANDIDATES), may_be_fewer)
        return self.joined(self.rows_at(boxes, rows), best, self._at(class_ids, rows))

    def best_class(self, boxes: Value, class_scores: Value, queries: int) -> Value:
        """One class a box."""
        g = self.graph
        class_ids = g.op("ArgMax", class_scores, axis=2, keepdims=0)
        return self.best_rows(boxes, g.reduce_max(class_scores, 2), class_ids, queries)

    def best_pairs(self, boxes: Value, class_scores: Value, queries: int, classes: int) -> Value:
        """The best pairs of box and class, so that one box may come with two classes."""
        g = self.graph
        flat = g.op("Reshape", class_scores, [0, -1])
        best, pairs = self.best(flat, min(queries, MAX_CANDIDATES), may_be_fewer=False)
        self.picked, self.best_scores = g.op("Div", pairs, classes), None
        return self.joined(self.rows_at(boxes, self.picked), best, g.op("Mod", pairs, classes))

    def finished_rows(self, boxes: Value, rows: Value, count: int) -> Value:
        """For rows with a score and a class id after the box."""
        g = self.graph
        scores, class_ids = (g.op("Gather", rows, column, axis=2) for column in (4, 5))
        # Exports pad with zeros, which `confidence=0` would otherwise keep.
        scores = g.op("Where", g.op("Greater", scores, 0.0), scores, -1.0)
        return self.best_rows(boxes, scores, class_ids, count, may_be_fewer=True)

    def keypoints(self, points: Value, values: int) -> Value:
        """Points of two values get a confidence of 1."""
        g = self.graph
        if values == 3:
            return points
        padded = g.op("Pad", g.op("Reshape", points, [0, 0, -1, 2]), [0] * 7 + [1], 1.0)
        return g.op("Reshape", padded, [0, 0, -1])

    def best(self, scores: Value, count: int, may_be_fewer: bool) -> tuple[Value, Value]:
        g = self.graph
        self.candidates = count
        if not may_be_fewer:
            self.best_scores, self.picked = g.top_k(scores, count)
            return self.best_scores, self.picked
        # Filler scores -1, which no threshold keeps, and points at some real row.
        self.best_scores, rows = g.top_k(g.op("Pad", scores, [0, 0, 0, count], -1.0), count)
        self.picked = g.op("Mod", rows, g.sides(scores, 1))
        return self.best_scores, self.picked

    def _at(self, values: Value, rows: Value) -> Value:
        return self.graph.op("GatherElements", values, rows, axis=1)

    def rows_at(self, table: Value, rows: Value, columns: int = 4) -> Value:
        g = self.graph
        # Flat, because OpenVINO wrongly drops a Slice that feeds GatherElements directly.
        places = g.op("Add", g.op("Mul", g.unsqueeze(rows, 2), columns), range(columns))
        picked = self._at(g.op("Reshape", table, [0, -1]), g.op("Reshape", places, [0, -1]))
        return g.op("Reshape", picked, [0, -1, columns])

    def joined(self, boxes: Value, scores: Value, class_ids: Value) -> Value:
        g = self.graph
        return g.concat(boxes, g.unsqueeze(scores, 2), g.unsqueeze(g.to_float(class_ids), 2))
