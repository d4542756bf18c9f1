"""Two models such as users put beside a detector, for the tests and the fuzzer."""

from pathlib import Path

_CODE = """\
import numpy as np
import triton_python_backend_utils as pb_utils


def reply(values):
    return pb_utils.InferenceResponse([pb_utils.Tensor("y", np.asarray(values, np.float32))])


class TritonPythonModel:
    def execute(self, requests):
"""
_SCALE = "        return [reply(each.inputs()[0].as_numpy() * {factor}) for each in requests]\n"
_SPREAD = """\
        for each in requests:
            sender = each.get_response_sender()
            *first, last = each.inputs()[0].as_numpy()[:100].tolist() or [0]
            for value in first:
                sender.send(reply([value]))
            sender.send(reply([last]), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
_CONFIG = """\
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: [-1] }
output { name: "y" data_type: TYPE_FP32 dims: [-1] }
instance_group { kind: KIND_CPU }
"""


def write_scale(repository: Path, factor: int = 2, name: str = "scale") -> None:
    """It multiplies `x`."""
    _write(repository / name, _SCALE.format(factor=factor), "")


def write_spread(repository: Path) -> None:
    """`spread` is decoupled, and gives a reply for each number of `x`."""
    _write(repository / "spread", _SPREAD, "model_transaction_policy { decoupled: true }\n")


def _write(folder: Path, body: str, more_config: str) -> None:
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / "1/model.py").write_text(_CODE + body)
    (folder / "config.pbtxt").write_text(_CONFIG + more_config)
