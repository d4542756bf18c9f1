"""Keeping the libraries that boxcar uses from reporting usage, or storing an id for that."""

import os
import sys

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
"""The variables for ONNX Runtime, huggingface-hub and NNCF. A child process needs them too."""


def disable_telemetry() -> None:
    """Call this before using one of those libraries. For OpenVINO, see `import_openvino`."""
    os.environ.update(NO_TELEMETRY)
    # The hub reads its variable once, on import, which the user's program may have done already.
    if hub_settings := sys.modules.get("huggingface_hub.constants"):
        vars(hub_settings)["HF_HUB_DISABLE_TELEMETRY"] = True
