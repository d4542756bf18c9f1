"""A layout as the keys of a contract."""

from typing import Any

from boxcar.families.layouts.layout import Field, Grid, Keypoints, Layout


def keys_of(layout: Layout) -> dict[str, Any]:
    """The contract's sections that describe the outputs. One that is not needed is None."""
    points, grid = layout.keypoints, layout.grid
    boxes: dict[str, Any] = {
        "format": layout.box_format,
        "units": layout.units,
        "activation": layout.box_activation,
    }
    if layout.box_format == "priors":
        boxes["variances"] = layout.variances
    return {
        "boxes": _columns(layout.boxes, **boxes),
        "scores": _columns(
            layout.scores, activation=layout.activation, background=layout.background
        ),
        "objectness": _columns(layout.objectness, combination=layout.combination),
        "class_ids": _columns(layout.class_ids),
        "keypoints": _keypoint_keys(points, grid) if points else None,
        "image_index": _columns(layout.image_index),
        "count": layout.count,
        "grid": grid and {key: value for key, value in vars(grid).items() if value != ()},
        "nms": layout.nms,
    }


def changes_between(given: Layout, better: Layout) -> list[str]:
    """What a contract must say in place of what it says, such as `grid.centre: 0`."""
    old, new = keys_of(given), keys_of(better)
    return [
        f"{section}.{key}: {value}"
        for section, keys in new.items()
        if isinstance(keys, dict)
        for key, value in keys.items()
        if key not in ("output", "axes") and (old[section] or {}).get(key) != value
    ]


def _keypoint_keys(points: Keypoints, grid: Grid | None) -> dict[str, Any] | None:
    keys: dict[str, Any] = {
        "values": points.values,
        "units": points.units,
        "activation": points.activation,
    }
    if grid:
        keys |= {"scale": points.scale, "centre": points.centre}
    return _columns(points.field, **keys)


def _columns(field: Field | None, **others: Any) -> dict[str, Any] | None:
    if field is None:
        return None
    last = f"-{field.stop - 1}" if field.width > 1 else ""
    output = field.outputs if len(field.outputs) > 1 else field.outputs[0]
    return {"output": output, "axes": field.axes, "columns": f"{field.start}{last}", **others}
