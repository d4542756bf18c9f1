"""Comparing with the reference answers."""

import json

from tools.matching import agreement, rows_of


def golden_share(client, shared, name, count, score, pixels):
    golden = dict(list(json.loads((shared / f"golden/{name}.json").read_text()).items())[:count])
    paths = [shared / "data/coco/images" / image for image in golden]
    found = client.detect_many(paths, concurrency=4, confidence=0.2, iou=0.7)
    matched, total = agreement(
        dict(zip(golden, map(rows_of, found), strict=True)), golden, score, pixels
    )
    print(f"{name}: {matched} of {total} boxes match")
    return matched / total
