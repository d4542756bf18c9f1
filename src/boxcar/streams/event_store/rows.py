"""How a zone's or a line's event is stored: its JSON, its search terms and its embeddings."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from functools import lru_cache
from sqlite3 import Connection
from typing import Any

import numpy as np

from boxcar.streams.stages.stage import Occurrence
from boxcar.streams.stages.where import comparable, values_in

LABEL, TRACK_ID = ".label", ".track_id"  # no attribute's key starts with a dot
_IN_COLUMNS = ("zone", "line", "place_id", "type", "direction", "captured_at")
_MIN_EMBEDDING_SIZE = 16
_FLOAT16 = np.dtype("<f2")


def json_object(text: bytes) -> dict[str, Any]:
    """Parses a stored JSON object. A damaged one comes back empty, so that a query can go on."""
    try:
        content = json.loads(text)
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def texts_of(event: Occurrence) -> dict[str, str]:
    """Returns an event's attributes that are classes or texts, by their keys."""
    return {key: at["value"] for key, at in event.get("attributes", {}).items() if "score" in at}


@lru_cache(4096)
def term(key: str, value: str) -> int:
    """Returns the hash under which a value is indexed. Hashes can collide, so check each match."""
    return zlib.crc32(f"{comparable(key)}:{comparable(value)}".encode()) - 2**31


def _term_rows(series: int, at: int, number: int, event: Occurrence) -> list[tuple[int, ...]]:
    terms = {term(LABEL, event.get("label", "")), term(TRACK_ID, str(event.get("track_id")))}
    terms |= {term(key, each) for key, text in texts_of(event).items() for each in values_in(text)}
    return [(series, each, at, number) for each in terms]


def insert(database: Connection, series: int, at: int, number: int, event: Occurrence) -> None:
    """Stores and indexes an event. Its embeddings go in their own table, as 16-bit floats."""
    rest = {key: value for key, value in event.items() if key not in _IN_COLUMNS}
    attributes = event.get("attributes", {})
    if vectors := {key: each["value"] for key, each in attributes.items() if is_embedding(each)}:
        rest["attributes"] = attributes | {key: {"length": len(vectors[key])} for key in vectors}
        floats = np.concatenate(list(vectors.values())).astype(_FLOAT16).tobytes()
        database.execute("INSERT INTO embeddings VALUES (?, ?)", (number, floats))
    text = json.dumps(rest, separators=(",", ":"))
    database.execute("INSERT INTO events VALUES (?, ?, ?, ?)", (series, at, number, text))
    index(database, series, at, number, event)


def index(database: Connection, series: int, at: int, number: int, event: Occurrence) -> None:
    """Adds an event's label, track id and attributes to the search index."""
    terms = _term_rows(series, at, number, event)
    database.executemany("INSERT INTO terms VALUES (?, ?, ?, ?)", terms)
    database.executemany("INSERT OR IGNORE INTO attributes VALUES (?)", zip(texts_of(event)))


def restore_embeddings(database: Connection, number: int, event: Occurrence) -> None:
    """Puts a stored event's embeddings back among its attributes."""
    if packed := [each for each in event.get("attributes", {}).values() if "length" in each]:
        query = "SELECT floats FROM embeddings WHERE number = ?"
        floats = np.frombuffer(database.execute(query, (number,)).fetchone()[0], _FLOAT16)
        ends = np.cumsum([each.pop("length") for each in packed])
        for each, values in zip(packed, np.split(floats, ends[:-1]), strict=True):
            each["value"] = values.astype(float).round(6).tolist()


def delete_up_to(database: Connection, series: int, last: int) -> int:
    """Deletes a series' events up to this time. Returns how many there were."""
    chosen = "FROM events WHERE series = ? AND at <= ?"
    query = f"SELECT at, number, CAST(rest AS BLOB) {chosen}"
    rows = database.execute(query, (series, last)).fetchall()
    database.executemany(
        "DELETE FROM terms WHERE series = ? AND term = ? AND at = ? AND number = ?",
        (
            row
            for at, number, rest in rows
            for row in _term_rows(series, at, number, json_object(rest))
        ),
    )
    database.executemany("DELETE FROM embeddings WHERE number = ?", (row[1:2] for row in rows))
    return database.execute(f"DELETE {chosen}", (series, last)).rowcount


def is_embedding(attribute: Mapping[str, Any]) -> bool:
    """Whether it is a long unit vector. Any other vector is a regression, and is stored exactly."""
    value = attribute["value"]
    is_long = isinstance(value, list) and len(value) >= _MIN_EMBEDDING_SIZE
    return is_long and abs(float(np.linalg.norm(value)) - 1) < 1e-3
