"""The parts of the OpenAPI description that FastAPI cannot derive from the routes.

Several routes read their own bodies, to keep them within limits, and all build their own replies.
The models here only describe those. They validate nothing.
"""

from typing import Annotated, Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, Field

from boxcar.core.contract import MIN_TILE_SIDE
from boxcar.gateway.guard import PROBES
from boxcar.streams.stream import stream_schema

Fraction = Annotated[float, Field(ge=0, le=1)]

_GREY_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)


class DetectOptions(BaseModel):
    """Each may be left out. Triton judges their values, as it does for its own clients."""

    confidence: Fraction = Field(description="Lowest score kept.")
    iou: Fraction = Field(description="NMS threshold.")
    max_detections: int = Field(ge=1, description="Applied after every filter.")
    classes: str = Field(description="Names or ids to keep, comma-separated.")
    class_confidence: str = Field(description="Thresholds by class: person=0.5,car=0.3")
    agnostic_nms: bool = Field(description="Suppress across classes.")
    masks: bool = Field(description="false leaves out a segmentation model's masks.")
    region: str = Field(description="Detect only in this part, in fractions: 0.5,0,1,0.5")
    min_size: float = Field(ge=0, description="Drop boxes whose shorter side has fewer pixels.")
    tile: int = Field(ge=MIN_TILE_SIDE, description="Also detect in tiles of this many pixels.")
    format: Literal["json", "jpeg", "png"] = Field(description="jpeg and png give a drawn picture.")


class Form(BaseModel):
    image: bytes = Field(json_schema_extra={"format": "binary"})


class Base64(BaseModel):
    """Options may stand beside the image."""

    image: str = Field(examples=[_GREY_PNG], description="The file in base64, or a data: URL.")


class DeepStackForm(Form):
    # Swagger UI sends each field's example, and makes one up where there is none.
    min_confidence: Fraction | None = Field(
        None, examples=[0.5], description="Lowest score kept. Without it, the detector's own."
    )
    api_key: str | None = Field(None, examples=[""], description="Only if the gateway has a key.")


class Prediction(BaseModel):
    label: str
    confidence: Fraction
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class Predictions(BaseModel):
    success: bool
    predictions: list[Prediction]
    duration: int = Field(description="Milliseconds")


class Mask(BaseModel):
    size: list[int] = Field(description="Height and width")
    counts: str = Field(description="COCO's compressed RLE")


class Value(BaseModel):
    value: str | list[float] = Field(description="A class, a text or an embedding")
    score: Fraction | None = None


class Detection(BaseModel):
    label: str
    class_id: int
    score: Fraction
    box: list[float] = Field(
        min_length=4, max_length=4, description="x1, y1, x2, y2 in pixels of the upright image"
    )
    mask: Mask | None = Field(None, description="From a segmentation model")
    keypoints: list[list[float]] | None = Field(None, description="x, y and confidence of each")
    corners: list[list[float]] | None = Field(None, description="x and y, around a rotated box")
    attributes: dict[str, Value] | None = Field(None, description="From a pipeline, by key")
    parent: int | None = Field(None, description="The index of the object that it lies in")
    left_out: bool | None = Field(None, description="True if it was past the limit on crops")


class Error(BaseModel):
    error: str = Field(examples=["What is wrong, and how to put it right."])


def _errors(meanings: dict[int, str]) -> dict[int, Any]:
    return {status: {"model": Error, "description": text} for status, text in meanings.items()}


def answers(example: object) -> dict[int | str, Any]:
    """Returns a route's `responses`, with an example of its JSON."""
    return {200: {"content": {"application/json": {"example": example}}}}


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    return {"required": True, "content": {kind: {"schema": s} for kind, s in schemas.items()}}


def _stream_body(example: dict[str, Any]) -> dict[str, Any]:
    schema = stream_schema()
    del schema["required"], schema["$defs"], schema["properties"]["id"]  # the URL has the id
    schema.pop("additionalProperties", None)  # what GET returns may be sent back
    return _body({"application/json": schema | {"examples": [example]}})


def complete(app: FastAPI) -> None:
    """Adds what no route declares: the parts of a stream's settings, and the guard's key."""
    describe = app.openapi

    def described() -> dict[str, Any]:
        schema = describe()
        schema["components"]["schemas"] |= stream_schema()["$defs"]
        schema["components"]["securitySchemes"] = {"API key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"API key": []}]
        for path in PROBES:
            schema["paths"][path]["get"]["security"] = []
        for operations in schema["paths"].values():
            for operation in operations.values():
                # FastAPI lists its own answer to a bad parameter, which the gateway replaces.
                if operation["responses"].pop("422", None):
                    operation["responses"].setdefault("400", _BAD_PARAMETER)
        return schema

    app.openapi = described  # type: ignore[method-assign]


_BAD_PARAMETER = {
    "description": "A parameter is bad.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
}
_FORM = Form.model_json_schema()
_PERSON = {"label": "person", "class_id": 0, "score": 0.91, "box": [48.5, 40.0, 212.5, 398.0]}
_PREDICTION = {
    "label": "person",
    "confidence": 0.91,
    "x_min": 48,
    "y_min": 40,
    "x_max": 212,
    "y_max": 398,
}
_PREDICTIONS = {"success": True, "predictions": [_PREDICTION], "duration": 25}

DETECT: dict[str, Any] = {
    "openapi_extra": {
        "parameters": [
            {"name": name, "in": "query", "schema": schema, "description": schema["description"]}
            for name, schema in DetectOptions.model_json_schema()["properties"].items()
        ],
        "requestBody": _body(
            {
                "multipart/form-data": _FORM,
                "application/octet-stream": _FORM["properties"]["image"],
                "application/json": Base64.model_json_schema(),
            }
        ),
    },
    "responses": {
        200: {
            "model": list[Detection],
            "content": {
                "application/json": {"example": [_PERSON]},
                "image/jpeg": {},
                "image/png": {},
            },
        },
        **_errors(
            {
                400: "The image or an option is bad.",
                404: "There is no such detector.",
                413: "The body is too large.",
                503: "Overloaded, or restarting. See Retry-After.",
            }
        ),
    },
}

DEEPSTACK: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": _body({"multipart/form-data": DeepStackForm.model_json_schema()})
    },
    "responses": {
        200: {"model": Predictions, "content": {"application/json": {"example": _PREDICTIONS}}}
    },
}

_CAMERA = {"source": "rtsp://camera.example/main", "options": {"confidence": 0.5}}
_EDIT_ERRORS = _errors(
    {
        400: "A setting is bad.",
        403: "Editing is off.",
        412: "It is not as If-Match or If-None-Match says.",
    }
)

_PART_OF_A_STREAM = {
    "id": "gate",
    "source": "rtsp://camera.example/***",
    "options": {"confidence": 0.5},
    "status": {"state": "running", "error": None, "fps": 5.0},
}
_ENTERED = {"type": "entered", "zone": "door"}
_EVENT = _ENTERED | {
    "id": "5f0c1a9be274-812-1",
    "track_id": 7,
    "label": "person",
    "captured_at": "2026-12-30T08:03:07.120+00:00",
    "position": None,
}


def _json_or_csv(example: object) -> dict[int | str, Any]:
    responses = answers(example)
    responses[200]["content"]["text/csv"] = {}
    return responses


STREAM = answers(_PART_OF_A_STREAM)
STREAMS = answers([_PART_OF_A_STREAM])
STREAMS_WITH_HISTORY = answers([{"id": "gate", "removed": False}])
EVENTS = _json_or_csv([_EVENT])
EVENTS_OF_ALL_STREAMS = _json_or_csv([{"stream": "gate"} | _EVENT])
COUNTS = _json_or_csv([{"start": "2026-12-30T08:00:00+00:00", **_ENTERED, "count": 12}])

PUT_STREAM: dict[str, Any] = {
    "openapi_extra": {"requestBody": _stream_body(_CAMERA)},
    "responses": {**STREAM, 201: {"description": "The stream is new."}, **_EDIT_ERRORS},
}

PATCH_STREAM: dict[str, Any] = {
    "openapi_extra": {"requestBody": _stream_body({"paused": True})},
    "responses": {**STREAM, **_EDIT_ERRORS},
}
