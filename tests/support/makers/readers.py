"""Run in the makers' environment: what rapidocr and fast-plate-ocr read in each crop.

Usage: readers.py FOLDER READER SLOT_READER SLOT_CONFIG. It prints JSON for the folder's pictures.
"""

import json
import sys
from pathlib import Path

import cv2
import rapidocr
from fast_plate_ocr import LicensePlateRecognizer
from rapidocr.ch_ppocr_rec import TextRecInput
from rapidocr.utils.utils import reorder_bidi_for_display

OWN_READER = Path(rapidocr.__file__).parent / "models/PP-OCRv6_rec_small.onnx"


def main(folder, reader, slot_reader, slot_config):
    files = sorted(Path(folder).glob("*.png"))
    crops = [cv2.imread(str(each)) for each in files]
    said = {"own_reader": str(OWN_READER)}
    for name, path in (("v4", reader), ("v6", str(OWN_READER))):
        engine = rapidocr.RapidOCR(params={"Rec.model_path": path, "Global.log_level": "error"})
        engine(crops[0])  # it loads its models when they are first used
        answers = (engine.text_rec(TextRecInput(each)) for each in crops)
        said[name] = [(each.txts[0], each.scores[0]) for each in answers]
    said["angle"] = [engine.text_cls([each]).cls_res[0] for each in crops]
    plates = LicensePlateRecognizer(onnx_model_path=slot_reader, plate_config_path=slot_config)
    said["slots"] = [plates.run(str(each))[0].plate for each in files]
    backwards = json.loads(Path(folder, "backwards.json").read_text())
    said["forwards"] = reorder_bidi_for_display(backwards)
    print(json.dumps(said, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
