"""The OpenAPI description of the routes that read their own bodies."""

from typing import Any

_NUMBER, _TEXT = {"type": "number"}, {"type": "string"}
_FRACTION = _NUMBER | {"minimum": 0, "maximum": 1}
_FILE = {"type": "string", "format": "binary"}
_OPTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "confidence": (_FRACTION, "Lowest score kept."),
    "iou": (_FRACTION, "NMS threshold."),
    "max_detections": ({"type": "integer", "minimum": 1}, "Applied after every filter."),
    "classes": (_TEXT, "Names or ids to keep, comma-separated."),
    "class_confidence": (_TEXT, "Thresholds by class: person=0.5,car=0.3"),
    "agnostic_nms": ({"type": "boolean"}, "Suppress across classes."),
    "format": ({"enum": ["json", "jpeg", "png"]}, "jpeg and png give the annotated picture."),
}


def _object(*required: str, **properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


def _errors(**by_status: str) -> dict[int, Any]:
    content = {"application/json": {"schema": _object("error", error=_TEXT)}}
    return {int(key[1:]): {"description": v, "content": content} for key, v in by_status.items()}


_BOX = {"type": "array", "items": _NUMBER, "minItems": 4, "maxItems": 4}
_DETECTION = _object(
    *("label", "class_id", "score", "box"),
    label=_TEXT,
    class_id={"type": "integer"},
    score=_FRACTION,
    box=_BOX | {"description": "x1, y1, x2, y2 in pixels of the upright image"},
)

DETECT: dict[str, Any] = {
    "openapi_extra": {
        "parameters": [
            {"name": name, "in": "query", "schema": schema, "description": meaning}
            for name, (schema, meaning) in _OPTIONS.items()
        ],
        "requestBody": {
            "required": True,
            "content": {
                "multipart/form-data": {"schema": _object("image", image=_FILE)},
                "application/octet-stream": {"schema": _FILE},
            },
        },
    },
    "responses": {
        200: {
            "content": {
                "application/json": {"schema": {"type": "array", "items": _DETECTION}},
                "image/jpeg": {},
                "image/png": {},
            }
        },
        **_errors(
            _400="The image or an option is bad.",
            _404="There is no such detector.",
            _413="The body is too large.",
            _503="Overloaded, or restarting. See Retry-After.",
        ),
    },
}

_STREAM = _object(
    source=_TEXT | {"description": "A network URL. Left out, the stream keeps the one it has."},
    model=_TEXT,
    options={"type": "object"},
    max_fps=_NUMBER,
    metadata={"description": "Anything; it comes back in each event."},
) | {"examples": [{"source": "rtsp://camera.example/main", "options": {"confidence": 0.5}}]}

PUT_STREAM: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {"required": True, "content": {"application/json": {"schema": _STREAM}}}
    },
    "responses": {
        201: {"description": "The stream is new."},
        **_errors(_400="A setting is bad.", _403="Editing is off."),
    },
}
