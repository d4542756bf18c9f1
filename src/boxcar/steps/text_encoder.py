"""Turning phrases into vectors, and scoring a detector's boxes against those."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.errors import RequestError, ServerError, quoted
from boxcar.steps.runtimes.onnxruntime import onnxruntime_session

TOKEN_IDS = "input_ids"
TOKENIZER_KEY, MAX_TOKENS_KEY = "tokenizer", "max_tokens"  # in the graph's metadata
_BATCH = 32

Tokens = Sequence[int]


class TextEncoder:
    """A text encoder's graph, with the tokenizer that its metadata holds. It runs on the CPU."""

    def __init__(self, graph: Path, threads: int = 1) -> None:
        try:
            from tokenizers import Tokenizer

            self._session = onnxruntime_session(graph, threads)
        except ImportError as error:
            raise ServerError(
                f"Text prompts need the package {error.name}. In Triton's Python, run: "
                "pip install onnxruntime 'tokenizers<1'"
            ) from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._tokenizer = Tokenizer.from_str(metadata[TOKENIZER_KEY])
        self._marks = self._tokenizer.encode("").ids  # those around every phrase
        self._max_tokens = int(metadata[MAX_TOKENS_KEY]) - len(self._marks)

    def tokens(self, phrase: str) -> Tokens:
        """Raises `RequestError` for a phrase that the model could not read to its end."""
        ids: list[int] = self._tokenizer.encode(phrase).ids
        count = len(ids) - len(self._marks)
        if count > self._max_tokens:
            raise RequestError(
                f"The phrase {quoted(phrase)} has {count} tokens, and this model reads at most "
                f"{self._max_tokens}. A common English word is one token. Shorten it."
            )
        if not count or set(ids[1:-1]) & set(self._marks):
            raise RequestError(f"The model cannot read the phrase {quoted(phrase)}. Reword it.")
        return ids

    def __call__(self, phrases: Sequence[Tokens]) -> Array:
        """A vector of length 1 for each phrase."""
        batches = (phrases[start : start + _BATCH] for start in range(0, len(phrases), _BATCH))
        return np.concatenate([self._run(batch) for batch in batches])

    def _run(self, batch: Sequence[Tokens]) -> Array:
        # A token sees only those before it, so the padding changes nothing.
        ids = np.zeros((len(batch), max(map(len, batch))), np.int64)
        for row, tokens in zip(ids, batch, strict=True):
            row[: len(tokens)] = tokens
        return np.asarray(self._session.run(None, {TOKEN_IDS: ids})[0])


def scored(rows: Array, vectors: Array) -> Array:
    """Candidates with the score and the id of their best phrase, best first.

    A row's own columns are a weight for each of a vector's values, and then a bias.
    """
    # Each distinct vector is scored once, as rounding could favour a phrase's later copy.
    first_ids = sorted({vector.tobytes(): i for i, vector in [*enumerate(vectors)][::-1]}.values())
    logits = rows[:, BOX_COLUMNS:-1] @ vectors[first_ids].T + rows[:, -1:]
    scores = np.exp(-np.logaddexp(0, -logits.max(axis=1)))
    class_ids = np.array(first_ids, np.float32)[logits.argmax(axis=1)]
    return np.column_stack([rows[:, :4], scores, class_ids])[np.argsort(-scores, kind="stable")]
