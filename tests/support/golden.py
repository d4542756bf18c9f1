"""Comparing with the reference answers."""

import json

from benchmarks.fixtures.matching import agreement, rows_of

ZOO = {
    "deimv2_atto": "rtdetr",
    "nanodet_m_320": "distance-bins",
    "nanodet_plus_3_bins": "distance-bins",
    "picodet_s_320": "distance-bins",
    "ultraface_rfb320": "ssd",
    "yolo26n_int8": "ultralytics-end2end",
    "yolov5_face": "yolo-landmarks",
    "yolov5_face_undecoded": "yolov5-undecoded",
    "yolov5_lite_undecoded": "yolov5-undecoded",
    "yolov5n_fp16": "yolov5",
    "yolov9n_wholebody25_post": "class-first-rows",
    "yolox_nano_legacy": "yolox",
    "yunet": "yunet",
}


def golden_share(client, shared, name, count, score, pixels):
    golden = dict(list(json.loads((shared / f"golden/{name}.json").read_text()).items())[:count])
    paths = [shared / "data/coco/images" / image for image in golden]
    found = client.detect_many(paths, concurrency=4, confidence=0.2, iou=0.7)
    matched, total = agreement(
        dict(zip(golden, map(rows_of, found), strict=True)), golden, score, pixels
    )
    print(f"{name}: {matched} of {total} boxes match")
    return matched / total
