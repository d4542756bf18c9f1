"""Lifting what an earlier release stored in a repository to today's format."""

from pathlib import Path
from typing import Any

from boxcar.core.files import sha256_of


def migrate(graph: Path, stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Lifts the manifest of this graph. Fields that it still lacks then take their defaults."""
    if version < 2:  # it had no hash, and whatever ran on TensorRT was in FP16
        on_tensorrt = stored.get("trt_accelerator") or stored["backend"] == "tensorrt"
        added = {"precision": "fp16" if on_tensorrt else "fp32", "graph_sha256": sha256_of(graph)}
        stored = added | stored
    if version < 3:  # every graph kept its best 1,000 candidates
        is_cut = stored["nms"] and stored["candidates"] >= 1000
        stored = {"candidate_limit": 1000 if is_cut else None} | stored
        stored.pop("timed", None)
    return stored
