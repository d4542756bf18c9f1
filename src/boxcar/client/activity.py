"""What each model is doing, from Triton's metrics port."""

import re
from dataclasses import dataclass

from boxcar.client import control
from boxcar.client.address import Address

# A general parser takes ten times as long, and this runs every second on the server's cores.
_SAMPLE = re.compile(
    r"^nv_inference_(pending_request_count|exec_count|request_success|request_failure)"
    r'\{(?:[^}]*,)?model="([^"]+)"([^}]*)\} (\S+)',
    re.MULTILINE,
)


@dataclass
class Activity:
    waiting: float = 0
    finished: float = 0
    """Grows whenever the model runs, whether or not the requests in it fail."""


def read_activity(metrics: Address, timeout: float = 5) -> dict[str, Activity]:
    text = control.exchange(metrics, "/metrics", timeout=timeout).decode()
    models: dict[str, Activity] = {}
    for kind, model, labels, value in _SAMPLE.findall(text):
        activity = models.setdefault(model, Activity())
        if kind == "pending_request_count":
            activity.waiting += float(value)
        elif kind != "request_failure" or "BACKEND" in labels:
            activity.finished += float(value)
    return models
