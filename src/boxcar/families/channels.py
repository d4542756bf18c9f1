"""Reading channels of a dense head's output where they are made, not where they end up.

An export copies its class scores through sigmoids, reshapes and concatenations, and only the best
of each anchor is wanted. Taking that first leaves those operators one channel in place of eighty.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

import onnx
from onnx import numpy_helper

from boxcar.families.graph import Graph, attributes_of, constants_of

Shape = tuple[int | None, ...]


class Best(NamedTuple):
    """Both are [B, anchors]."""

    scores: str
    class_ids: str


class _Piece(NamedTuple):
    """Channels `start` to `stop` of one tensor, for a run of anchors, and what is done to them."""

    tensor: str
    start: int
    stop: int
    after: tuple[Callable[[str], str], ...] = ()
    """Each keeps the order of an anchor's channels, and works on [B, channels, anchors]."""


class Channels:
    """For tensors with channels on axis 1. Where the graph is not understood, it is read as is."""

    def __init__(self, graph: Graph, export: onnx.ModelProto | None) -> None:
        self._g = graph
        self._makers: dict[str, onnx.NodeProto] = {}
        self._shapes: dict[str, Shape] = {}
        self._constants: dict[str, onnx.TensorProto] = {}
        if export is not None:
            inferred = onnx.shape_inference.infer_shapes(export, data_prop=True).graph
            self._makers = {name: node for node in export.graph.node for name in node.output}
            self._constants = constants_of(export.graph)
            self._shapes = {
                value.name: tuple(dim.dim_value or None for dim in value.type.tensor_type.shape.dim)
                for value in (*inferred.value_info, *inferred.output)
            }

    def take(self, tensor: str, start: int, stop: int, channels_last: bool = False) -> str:
        """[B, anchors, stop - start]."""
        g, pieces = self._g, self._trace_output(tensor, start, stop, channels_last)
        if pieces is None:
            return g.slice(g.to_float(tensor), start, stop)
        joined = g.concat(*(self._finished(piece, self._read(piece)) for piece in pieces))
        return g.op("Transpose", joined, perm=[0, 2, 1])

    def best(self, tensor: str, start: int, stop: int, channels_last: bool = False) -> Best:
        g, pieces = self._g, self._trace_output(tensor, start, stop, channels_last)
        if pieces is None:
            scores = g.slice(g.to_float(tensor), start, stop)
            return Best(g.reduce_max(scores, 2), g.op("ArgMax", scores, axis=2, keepdims=0))
        best, ids = [], []
        for piece in pieces:
            values = self._read(piece)
            ids.append(g.op("ArgMax", values, axis=1, keepdims=1))
            best.append(self._finished(piece, g.op("GatherElements", values, ids[-1], axis=1)))
        return Best(*(g.op("Reshape", g.concat(*parts), [0, -1]) for parts in (best, ids)))

    def narrow_slices(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Points slices of a concatenation's first part at that part, so the rest may go unused."""
        for node in nodes:
            maker = self._makers.get(node.input[0]) if node.op_type == "Slice" else None
            if maker is None or maker.op_type != "Concat" or attributes_of(maker)["axis"] != 1:
                continue
            first_part = self._channels(maker.input[0]) or 0
            for start, stop, axis, *step in self._slice_ranges(node):
                if axis == 1 and step in ([], [1]) and 0 <= start < stop <= first_part:
                    node.input[0] = maker.input[0]

    def _read(self, piece: _Piece) -> str:
        g, values = self._g, piece.tensor
        if (piece.start, piece.stop) != (0, self._channels(values)):
            values = g.slice(values, piece.start, piece.stop, axis=1)
        return g.op("Reshape", g.to_float(values), [0, 0, -1])

    def _finished(self, piece: _Piece, values: str) -> str:
        for operation in piece.after:
            values = operation(values)
        return values

    def _trace_output(
        self, tensor: str, start: int, stop: int, channels_last: bool
    ) -> list[_Piece] | None:
        if channels_last:
            node = self._makers.get(tensor)
            if node is None or attributes_of(node).get("perm") != [0, 2, 1]:
                return None
            tensor = node.input[0]
        return self._trace(tensor, start, stop)

    def _trace(self, tensor: str, start: int, stop: int) -> list[_Piece]:
        node, here = self._makers.get(tensor), [_Piece(tensor, start, stop)]
        if node is None or not node.input:
            return here
        g, source, rank = self._g, node.input[0], len(self._shapes.get(tensor, ()))
        channels = self._channels(tensor)
        if node.op_type == "Identity":
            return self._trace(source, start, stop)
        if node.op_type == "Sigmoid":
            return self._then(self._trace(source, start, stop), lambda x: g.op("Sigmoid", x))
        if (
            node.op_type == "Reshape"
            and rank == 3
            and channels
            and channels == self._channels(source)
        ):
            return self._trace(source, start, stop)
        if node.op_type == "Concat" and rank >= 3:
            axis = attributes_of(node)["axis"] % rank
            if (axis, rank) == (2, 3):
                return [piece for part in node.input for piece in self._trace(part, start, stop)]
            if axis == 1 and (within := self._within(list(node.input), start, stop)):
                return self._trace(*within)
        if node.op_type == "Slice" and (offset := self._first_channel(node)) is not None:
            return self._trace(source, start + offset, stop + offset)
        if node.op_type == "Split" and (offset := self._split_offset(node, tensor)) is not None:
            return self._trace(source, start + offset, stop + offset)
        if node.op_type == "Mul" and self._is_objectness(factor := node.input[1], source):
            pieces = self._trace(source, start, stop)
            if len(pieces) == 1:
                (own,) = self._trace(factor, 0, 1)
                return self._then(
                    pieces, lambda x: g.op("Mul", x, self._finished(own, self._read(own)))
                )
        return here

    def _then(self, pieces: list[_Piece], operation: Callable[[str], str]) -> list[_Piece]:
        return [piece._replace(after=(*piece.after, operation)) for piece in pieces]

    def _within(self, parts: list[str], start: int, stop: int) -> tuple[str, int, int] | None:
        """A tensor of only those parts of a concatenation that hold these channels."""
        counts = [self._channels(part) or 0 for part in parts]
        ends = list(accumulate(counts))
        if not all(counts) or stop > ends[-1]:
            return None
        first, last = bisect_right(ends, start), bisect_left(ends, stop)
        offset, tensor = ends[first] - counts[first], parts[first]
        if last > first:
            tensor = self._g.concat(*parts[first : last + 1], axis=1)
            self._shapes[tensor] = (None, ends[last] - offset, *self._shapes[parts[first]][2:])
        return tensor, start - offset, stop - offset

    def _first_channel(self, node: onnx.NodeProto) -> int | None:
        """Of a slice along the channels alone."""
        match self._slice_ranges(node):
            case [[start, _, 1] | [start, _, 1, 1]] if start >= 0:
                return start
        return None

    def _split_offset(self, node: onnx.NodeProto, part: str) -> int | None:
        """The first channel of one part of a split along the channels."""
        before = [self._channels(name) for name in node.output[: list(node.output).index(part)]]
        if attributes_of(node).get("axis") != 1 or None in before:
            return None
        return sum(count or 0 for count in before)

    def _slice_ranges(self, node: onnx.NodeProto) -> list[tuple[int, ...]]:
        """Start, stop, axis and perhaps step, for each axis. Nothing unless all are constant."""
        if len(node.input) < 4 or not all(name in self._constants for name in node.input[1:]):
            return []
        operands = (numpy_helper.to_array(self._constants[n]).tolist() for n in node.input[1:])
        return list(zip(*operands, strict=True))

    def _is_objectness(self, factor: str, scores: str) -> bool:
        """One sigmoid an anchor: never negative, so the best class stays the best."""
        if self._channels(factor) != 1 or len(self._shapes[factor]) != len(
            self._shapes.get(scores, ())
        ):
            return False
        pieces = self._trace(factor, 0, 1)
        return len(pieces) == 1 and bool(pieces[0].after)

    def _channels(self, tensor: str) -> int | None:
        shape = self._shapes.get(tensor, ())
        return shape[1] if len(shape) >= 3 else None
