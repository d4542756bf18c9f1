"""What publishers do that their ONNX files do not say, as one named row for each.

A row's source is the GitHub repository, and the file in it, that shows the convention. The
families try the rows that suit an export, the likeliest first, and photos choose among them. To
support another publisher's anchors or priors, add a row and list it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from boxcar.families.family import IMAGENET, RAW, Recipe
from boxcar.families.layouts.layout import (
    USUAL_VARIANCES,
    Anchors,
    Grid,
    Keypoints,
    KeypointUnits,
    Spacing,
    Variances,
)


@dataclass(frozen=True)
class Convention:
    source: str


@dataclass(frozen=True)
class PointCoding(Convention):
    """How a head measures a keypoint from its cell. `Keypoints` explains the fields."""

    units: KeypointUnits
    scale: float
    centre: float

    def applied_to(self, points: Keypoints) -> Keypoints:
        return replace(points, units=self.units, scale=self.scale, centre=self.centre)


YOLOV5_FACE_POINTS = PointCoding("deepcam-cn/yolov5-face: models/yolo.py", "anchors", 1, 0)
YOLOV7_POINTS = PointCoding("derronqi/yolov7-face: models/yolo.py", "strides", 2, -0.5)
YOLOV8_POINTS = PointCoding("ultralytics/ultralytics: nn/modules/head.py, Pose", "strides", 2, 0)
YOLO26_POINTS = PointCoding(
    "ultralytics/ultralytics: nn/modules/head.py, Pose26", "strides", 1, 0.5
)
YUNET_POINTS = PointCoding(
    "ShiqiYu/libfacedetection.train: mmdet/models/dense_heads/yunet_head.py", "strides", 1, 0
)
RETINAFACE_POINTS = PointCoding(
    "ShiqiYu/libfacedetection.train at 204b0c9f: compare_inference.py, RETINAFACE",
    "anchors",
    USUAL_VARIANCES[0],
    0.5,
)
POINTS_IN_STRIDES = (YOLOV8_POINTS, YUNET_POINTS, YOLO26_POINTS, YOLOV7_POINTS)
POINTS_IN_ANCHORS = (YOLOV5_FACE_POINTS, RETINAFACE_POINTS)


@dataclass(frozen=True)
class LoneClass(Convention):
    """What is done with the class score of a model of one class, which is never trained."""

    is_multiplied_in: bool


# The score stays near 1.
YOLOV5_FACE_CLASS = LoneClass(
    "ShiqiYu/libfacedetection.train at 204b0c9f: compare_inference.py, YOLO5FACE", True
)
# The score stays near a half, so the objectness alone is the score.
YOLOV7_CLASS = LoneClass("WongKinYiu/yolov7: utils/general.py, non_max_suppression", False)


@dataclass(frozen=True)
class AnchorSet(Convention):
    """The anchors of a YOLOv5 head."""

    sizes: str
    """Each anchor's width and height in pixels, from the smallest stride up."""

    @property
    def anchors(self) -> Anchors:
        pairs = (pair.split(",") for pair in self.sizes.split())
        return tuple((float(width), float(height)) for width, height in pairs)


YOLOV5_ANCHORS = AnchorSet(
    "ultralytics/yolov5: models/hub/anchors.yaml, anchors_p5_640",
    "10,13 16,30 33,23  30,61 62,45 59,119  116,90 156,198 373,326",
)
YOLOV5_P6_ANCHORS = AnchorSet(
    "ultralytics/yolov5: models/hub/anchors.yaml, anchors_p6_1280",
    "19,27 44,40 38,94  96,68 86,152 180,137  140,301 303,264 238,542  436,615 739,380 925,792",
)
YOLOV7_ANCHORS = AnchorSet(
    "WongKinYiu/yolov7: cfg/deploy/yolov7.yaml",
    "12,16 19,36 40,28  36,75 76,55 72,146  142,110 192,243 459,401",
)
YOLOV5_FACE_ANCHORS = AnchorSet(
    "deepcam-cn/yolov5-face: models/yolov5s.yaml",
    "4,5 8,10 13,16  23,29 43,55 73,105  146,217 231,300 335,433",
)
YOLOV5_FACE_P6_ANCHORS = AnchorSet(
    "deepcam-cn/yolov5-face: models/yolov5s6.yaml",
    "6,7 9,11 13,16  18,23 26,33 37,47  54,67 77,104 112,154  174,238 258,355 445,568",
)
YOLOV7_FACE_ANCHORS = AnchorSet(
    "derronqi/yolov7-face: cfg/yolov7-face.yaml",
    "4,5 6,8 10,12  15,19 23,30 39,52  72,97 123,164 209,297",
)
OBJECT_ANCHORS = (YOLOV5_ANCHORS, YOLOV5_P6_ANCHORS, YOLOV7_ANCHORS)
FACE_ANCHORS = (YOLOV5_FACE_ANCHORS, YOLOV5_FACE_P6_ANCHORS, YOLOV7_FACE_ANCHORS)


@dataclass(frozen=True)
class PriorSet(Convention):
    """The square prior boxes of a head."""

    sides: dict[int, tuple[int, ...]]
    """Their sides in pixels, for each stride."""

    @property
    def grid(self) -> Grid:
        anchors = tuple((side, side) for level in self.sides.values() for side in level)
        return Grid(tuple(self.sides), tuple(map(len, self.sides.values())), anchors=anchors)


RETINAFACE_PRIORS = PriorSet(
    "biubug6/Pytorch_Retinaface: data/config.py",
    {8: (16, 32), 16: (64, 128), 32: (256, 512)},
)
SMALL_RETINAFACE_PRIORS = PriorSet(
    "biubug6/Face-Detector-1MB-with-landmark: data/config.py, cfg_mnet",
    {8: (10, 20), 16: (32, 64), 32: (128, 256)},
)
PLATE_PRIORS = PriorSet(
    "hpc203/license-plate-detect-recoginition-opencv: detect_rec_img.py",
    {8: (24, 48), 16: (96, 192), 32: (384, 768)},
)
ULTRAFACE_PRIORS = PriorSet(  # the YuNets before 2023 have them too
    "Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB: vision/ssd/config/fd_config.py",
    {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)},
)
PRIORS = (RETINAFACE_PRIORS, SMALL_RETINAFACE_PRIORS, PLATE_PRIORS, ULTRAFACE_PRIORS)


@dataclass(frozen=True)
class PriorHead(Convention):
    """How a network with prior boxes is fed and decoded."""

    recipe: Recipe
    variances: Variances = USUAL_VARIANCES
    spacing: Spacing = "strides"
    clamps_priors: bool = False
    """Whether a prior is cut down to the input's size."""


_PADDED_BGR = replace(RAW, resize="top-left", padding=0, channel_order="bgr")

RETINAFACE = PriorHead(
    "biubug6/Pytorch_Retinaface: detect.py", replace(_PADDED_BGR, mean=(104, 117, 123))
)
ULTRAFACE = PriorHead(
    "Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB: vision/ssd/config/fd_config.py and "
    "vision/utils/box_utils.py",
    Recipe("stretch", mean=(127, 127, 127), std=(128, 128, 128)),
    spacing="even",
    clamps_priors=True,
)
EARLY_YUNET = PriorHead(
    "ShiqiYu/libfacedetection.train at 204b0c9f: compare_inference.py, YUNET",
    _PADDED_BGR,
    spacing="whole-cells",
)
OPENCV_YUNET = PriorHead(  # it scales a width by the variance of an offset
    "opencv/opencv: FaceDetectorYNImpl::postProcess, in the versions that have priors",
    _PADDED_BGR,
    variances=(0.1, 0.1, 0.1, 0.2),
    spacing="whole-cells",
)


@dataclass(frozen=True)
class BinHead(Convention):
    """How a network is fed whose boxes are distributions over bins."""

    recipe: Recipe
    bins: int
    centre: float = 0.5
    """The place in a cell that is tried first as the origin of its distances."""


_STRETCHED_IMAGENET = replace(IMAGENET, resize="stretch", size=(416, 416))

NANODET = BinHead(
    "RangiLyu/nanodet: config/legacy_v0.x_configs/nanodet-m.yml",
    replace(_STRETCHED_IMAGENET, resize="letterbox", padding=0).in_order("bgr"),
    bins=8,
)
NANODET_PLUS = BinHead(
    "RangiLyu/nanodet: config/nanodet-plus-m_416.yml and nanodet/model/head/nanodet_plus_head.py",
    _STRETCHED_IMAGENET.in_order("bgr"),
    bins=8,
    centre=0,
)
PICODET = BinHead(
    "PaddlePaddle/PaddleDetection: configs/picodet/_base_/picodet_416_reader.yml",
    _STRETCHED_IMAGENET,
    bins=8,
)
YOLOV8 = BinHead("ultralytics/ultralytics: nn/modules/head.py, Detect", Recipe(), bins=16)
GFL = BinHead(
    "open-mmlab/mmdetection: configs/gfl/gfl_r50_fpn_1x_coco.py and "
    "mmdet/models/task_modules/prior_generators/anchor_generator.py",
    replace(IMAGENET, resize="top-left"),
    bins=17,
    centre=0,
)


@dataclass(frozen=True)
class ExportRecipe(Convention):
    """A recipe that one publisher uses for a family in place of the family's own."""

    recipe: Recipe


# These YOLOv5 face exports declare dynamic sides, but hold the grid of one size.
LIBFACEDETECTION_YOLOV5 = ExportRecipe(
    "ShiqiYu/libfacedetection.train at 204b0c9f: compare_inference.py, resize_img",
    Recipe("top-left", padding=0),
)
