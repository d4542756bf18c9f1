"""Results as a table for a spreadsheet."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator, Mapping
from typing import IO, Any

from boxcar.batch.detect.record import Record
from boxcar.client.description import Description
from boxcar.core.contract import LEFT_OUT, PARENTS
from boxcar.core.spreadsheet import as_text
from boxcar.vision.tasks.registry import BY_OUTPUT

_COLUMNS = ("file", "frame", "label", "class_id", "score", "x1", "y1", "x2", "y2", "error")


class Csv:
    """Writes one row for each detection. An image with none, or with an error, also gets one."""

    def __init__(self, file: IO[str], model: Description, tracks: bool = False) -> None:
        self._file, self._rows = file, csv.writer(file)
        self._tasks = [task for name, task in BY_OUTPUT.items() if name in model.outputs]
        self._keys = ["track_id"] if tracks else []
        self._attributes = dict(model.attributes)
        if tracks:  # a track has a value for each stage that finds objects, and no children
            self._attributes |= {each.key: True for each in model.then if each.gives == "objects"}
        else:
            if PARENTS in model.outputs:
                self._keys += ["row", "parent"]
            if LEFT_OUT in model.outputs:
                self._keys.append(LEFT_OUT)
        self._header = [*_COLUMNS, *(name for task in self._tasks for name in task.csv_columns)]
        self._header += self._keys
        for key, is_text in self._attributes.items():
            names = [key, f"{key}_score"] if is_text else [key]
            self._header += [f"attributes.{n}" if n in self._header else n for n in names]
        self._blanks = [""] * (len(self._header) - len(_COLUMNS))
        # The time goes last. It is renamed if a pipeline has a key called `time`.
        self._header.append("frame.time" if "time" in self._header else "time")
        file.write("\ufeff")  # without it, Excel misreads names that are not ASCII
        self._rows.writerow(self._header)

    def __call__(self, record: Record) -> None:
        start, error = (record.file, record.frame), record.error or ""
        for row, found in enumerate(record.detections):
            box = (found["label"], found["class_id"], found["score"], *found["box"])
            self._write(
                *start, *box, error, *self._further_cells(found | {"row": row}), record.time
            )
        if not record.detections:
            self._write(*start, *[""] * 7, error, *self._blanks, record.time)
        self._file.flush()

    def _further_cells(self, found: Mapping[str, Any]) -> Iterator[object]:
        for task in self._tasks:
            yield from task.csv_cells(found)
        yield from map(found.get, self._keys)
        for key, is_text in self._attributes.items():
            attribute = found.get("attributes", {}).get(key, {})
            if is_text:
                yield from (attribute.get("value"), attribute.get("score"))
            else:
                yield json.dumps(attribute["value"]) if attribute else None

    def _write(self, *cells: object) -> None:
        self._rows.writerow(as_text(each) if isinstance(each, str) else each for each in cells)
