"""One labelled picture, in COCO's format and in YOLO's."""

import json

from tests.support.scenes import scene

# The detector finds the first two exactly, and misses the third.
BOXES = [(5, [64, 0, 64, 64]), (9, [128, 128, 64, 64]), (9, [0, 192, 64, 64]), (2, [0, 0, 9, 9])]
COCO = {
    "images": [{"id": 1, "file_name": "C:\\labelled\\a.png", "width": 256, "height": 256}],
    "categories": [{"id": 5, "name": "RED"}, {"id": 9, "name": "blue"}, {"id": 2, "name": "cat"}],
    "annotations": [{"image_id": "1", "category_id": c, "bbox": box} for c, box in BOXES],
}
YOLO = "2 .375 .125 .25 .25\r\n0 0,625 0,625 0,25 0,25\r\n\r\n"
YOLO += "0\t0 .75 .25 .75 .25 1 0 1\r\n1 .1 .1 .1 .1"


def write_dataset(root):
    for folder in ("images/val", "labels/val"):
        (root / folder).mkdir(parents=True)
    scene().save(root / "images/val/a.png")
    (root / "coco.json").write_text(json.dumps(COCO), encoding="utf-8-sig")
    (root / "labels/val/a.txt").write_text(YOLO)
    (root / "data.yaml").write_text("names: [blue, cat, RED]")
    return root
