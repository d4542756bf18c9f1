"""Exports an RF-DETR checkpoint, with its class names in a `config.json`."""

import json
import shutil
import sys
from pathlib import Path


def main(checkpoint: str, graph: str) -> None:
    import rfdetr
    from rfdetr.assets.coco_classes import COCO_CLASSES

    model = rfdetr.from_checkpoint(checkpoint, device="cpu")
    names, logits = list(model.class_names), len(model.model.model.class_embed.weight)
    # The published weights have COCO's 80 names, and its ids, which have gaps.
    is_coco = names == list(COCO_CLASSES.values()) and logits > len(names) + 1
    by_id = COCO_CLASSES if is_coco else dict(enumerate(names))
    config = {"id2label": {number: by_id.get(number, "N/A") for number in range(logits)}}
    Path(graph).with_name("config.json").write_text(json.dumps(config))
    shutil.move(model.export(output_dir="rfdetr", verbose=False), graph)


if __name__ == "__main__":
    main(*sys.argv[1:])
