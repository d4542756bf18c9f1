"""Reading channels of a dense head's output from the nodes that first compute them.

An export copies its class scores through sigmoids, reshapes and concatenations, and only the best
of each anchor is wanted. Taking that first leaves those operators one channel in place of eighty.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import Node, Value

from boxcar.graph.builder import GraphBuilder
from boxcar.graph.nodes import (
    attributes_of,
    channels_of,
    operands_of,
    rank_of,
    slice_ranges,
    source_of,
)


class Best(NamedTuple):
    """Each anchor's best score and its class. Both are [B, anchors]."""

    scores: Value
    class_ids: Value


class _Piece(NamedTuple):
    """Channels `start` to `stop` of one tensor, for a run of anchors, and what is done to them."""

    tensor: Value
    start: int
    stop: int
    after: tuple[Callable[[Value], Value], ...] = ()
    """The operators to apply afterwards.

    Each works on [B, channels, anchors], and keeps the order of an anchor's channels.
    """


class Channels:
    """Reads some channels of a tensor [B, channels, anchors], or of its transpose.

    `LayoutWriter` uses it for a dense head that is joined into one output. It traces the channels
    back through the export's nodes as far as it can. Where it cannot, it slices the tensor.
    """

    def __init__(self, graph: GraphBuilder, trace: bool) -> None:
        """Without `trace`, every tensor is read as it is."""
        self._g = graph
        self._may_trace = trace

    def take(self, tensor: Value, start: int, stop: int, channels_last: bool = False) -> Value:
        """Returns these channels as [B, anchors, stop - start]."""
        g, pieces = self._g, self._trace_output(tensor, start, stop, channels_last)
        if pieces is None:
            return g.slice(g.to_float(tensor), start, stop)
        joined = g.concat(*(_finished(piece, self._read(piece)) for piece in pieces))
        return g.op("Transpose", joined, perm=[0, 2, 1])

    def best(self, tensor: Value, start: int, stop: int, channels_last: bool = False) -> Best:
        """Returns the best of these channels for each anchor."""
        g, pieces = self._g, self._trace_output(tensor, start, stop, channels_last)
        if pieces is None:
            scores = g.slice(g.to_float(tensor), start, stop)
            return Best(g.reduce("Max", scores, 2), g.op("ArgMax", scores, axis=2, keepdims=0))
        best, ids = [], []
        for piece in pieces:
            values = self._read(piece)
            ids.append(g.op("ArgMax", values, axis=1, keepdims=1))
            best.append(_finished(piece, g.op("GatherElements", values, ids[-1], axis=1)))
        return Best(
            scores=g.op("Reshape", g.concat(*best), [0, -1]),
            class_ids=g.op("Reshape", g.concat(*ids), [0, -1]),
        )

    def _read(self, piece: _Piece) -> Value:
        g, values = self._g, piece.tensor
        if (piece.start, piece.stop) != (0, channels_of(values)):
            values = g.slice(values, piece.start, piece.stop, axis=1)
        return g.op("Reshape", g.to_float(values), [0, 0, -1])

    def _producer(self, tensor: Value) -> Node | None:
        return tensor.producer() if self._may_trace else None

    def _trace_output(
        self, tensor: Value, start: int, stop: int, channels_last: bool
    ) -> list[_Piece] | None:
        if channels_last:
            node = self._producer(tensor)
            if node is None or attributes_of(node).get("perm") != [0, 2, 1]:
                return None
            tensor = source_of(node)
        return self._trace(tensor, start, stop)

    def _trace(self, tensor: Value, start: int, stop: int) -> list[_Piece]:
        node, here = self._producer(tensor), [_Piece(tensor, start, stop)]
        if node is None or not node.inputs:
            return here
        g, source, rank, channels = self._g, source_of(node), rank_of(tensor), channels_of(tensor)
        keeps_channels = rank == 3 and channels is not None and channels == channels_of(source)
        if node.op_type == "Identity" or (node.op_type == "Reshape" and keeps_channels):
            return self._trace(source, start, stop)
        if node.op_type == "Sigmoid":
            return _then(self._trace(source, start, stop), lambda x: g.op("Sigmoid", x))
        if node.op_type == "Concat" and rank >= 3:
            axis, parts = attributes_of(node)["axis"] % rank, operands_of(node)
            if (axis, rank) == (2, 3):
                return [piece for part in parts for piece in self._trace(part, start, stop)]
            if axis == 1 and (within := self._within(parts, start, stop)):
                return self._trace(*within)
        if (offset := _first_channel(node, tensor)) is not None:
            return self._trace(source, start + offset, stop + offset)
        if node.op_type == "Mul" and (objectness := self._objectness(*operands_of(node))):
            pieces = self._trace(source, start, stop)
            if len(pieces) == 1:
                factor = _finished(objectness, self._read(objectness))
                return _then(pieces, lambda x: g.op("Mul", x, factor))
        return here

    def _within(self, parts: list[Value], start: int, stop: int) -> tuple[Value, int, int] | None:
        """A tensor of only those parts of a concatenation that hold these channels."""
        counts = [channels_of(part) or 0 for part in parts]
        ends = list(accumulate(counts))
        if not all(counts) or stop > ends[-1]:
            return None
        first, last = bisect_right(ends, start), bisect_left(ends, stop)
        offset, tensor = ends[first] - counts[first], parts[first]
        if last > first:
            # It is read as it is: tracing it would lead back to these same parts.
            joined = self._g.concat(*parts[first : last + 1], axis=1)
            tensor = self._g.to_float(joined)
            tensor.shape = ir.Shape([None, ends[last] - offset, *[None] * (rank_of(parts[0]) - 2)])
        return tensor, start - offset, stop - offset

    def _objectness(self, scores: Value, factor: Value) -> _Piece | None:
        """The factor, if it is one sigmoid for each anchor. That leaves the best class the best."""
        if channels_of(factor) != 1 or rank_of(factor) != rank_of(scores):
            return None
        pieces = self._trace(factor, 0, 1)
        return pieces[0] if len(pieces) == 1 and pieces[0].after else None


def _finished(piece: _Piece, values: Value) -> Value:
    for operation in piece.after:
        values = operation(values)
    return values


def _then(pieces: list[_Piece], operation: Callable[[Value], Value]) -> list[_Piece]:
    return [piece._replace(after=(*piece.after, operation)) for piece in pieces]


def _first_channel(node: Node, output: Value) -> int | None:
    """Where a Slice's or a Split's output starts, if it cuts along the channels alone."""
    if node.op_type == "Slice":
        match slice_ranges(node):
            case [[start, _, 1] | [start, _, 1, 1]] if start >= 0:
                return start
    if node.op_type == "Split" and attributes_of(node).get("axis") == 1:
        before = [channels_of(part) or 0 for part in node.outputs[: output.index()]]
        return sum(before) if all(before) else None
    return None
