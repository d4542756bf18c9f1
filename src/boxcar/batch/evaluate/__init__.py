"""`boxcar eval`: COCO AP of served detectors."""
