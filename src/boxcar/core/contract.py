"""Names that the repository, the steps and the clients agree on."""

DEFAULT_NAME = "detect"
BLANK = "blank"
STEPS = ("preprocess", "detector", "postprocess")

IMAGE = "image"
OUTPUTS = ("boxes", "scores", "class_ids", "labels", "size")

# Between the steps.
PIXELS = "pixels"
GEOMETRY = "geometry"
CANDIDATES = "candidates"  # rows of x1, y1, x2, y2, score, class id; best first
BATCH_AXIS = "boxcar_batch"

# A raw upload has no JSON to carry parameters, so headers with this prefix stand in for them.
OPTION_HEADER_PREFIX = "boxcar-"

HTTP_PORT, GRPC_PORT, METRICS_PORT = 8000, 8001, 8002
DEFAULT_URL = f"http://127.0.0.1:{HTTP_PORT}"


def step_name(name: str, step: str) -> str:
    return f"{name}_{step}"
