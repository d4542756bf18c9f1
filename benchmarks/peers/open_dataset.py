"""Prints the boxes that Datumaro or Ultralytics reads from a dataset, in its own environment."""

import json
import sys
from pathlib import Path
from typing import Any

Boxes = dict[str, list[list[Any]]]
"""By each picture's stem, rows of label, x1, y1, x2, y2."""


def with_datumaro(folder: Path) -> tuple[list[str], Boxes]:
    import datumaro

    dataset = datumaro.Dataset.import_from(str(folder))
    names = [each.name for each in dataset.categories()[datumaro.AnnotationType.label]]
    boxes = {
        item.id: [[names[each.label], *each.points] for each in item.annotations]
        for item in dataset.get_subset("train")
        if item.media.data is not None
    }
    return names, boxes


def with_ultralytics(folder: Path) -> tuple[list[str], Boxes]:
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data, boxes = check_det_dataset(str(folder / "data.yaml")), {}
    for label in YOLODataset(data["train"], data=data, augment=False).labels:
        height, width = label["shape"]
        rows = zip(
            label["cls"][:, 0], label["bboxes"] * (width, height, width, height), strict=True
        )
        boxes[Path(label["im_file"]).stem] = [
            [data["names"][int(id)], x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            for id, (x, y, w, h) in rows
        ]
    return list(data["names"].values()), boxes


if __name__ == "__main__":
    read = {"datumaro": with_datumaro, "ultralytics": with_ultralytics}[sys.argv[1]]
    print(json.dumps(read(Path(sys.argv[2])), default=float))
