"""The TensorRT plans that a version holds for a bare Triton, and the record of what each fits.

`boxcar serve` never loads them. It copies only the graphs, and provides plans for its own GPU.
"""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from boxcar.backends.registry import backend_of
from boxcar.core.contract import stage_name, step_name
from boxcar.core.errors import ModelError
from boxcar.core.files import replacing, sha256_of, write_atomically
from boxcar.core.manifest import PLAN_FILE, Manifest, Precision
from boxcar.repository.stage_models import STAGES_FOLDER

FORMAT_VERSION = 1
_RECORD_FILE = "plans.json"  # in the ensemble's version folder


class Plan(NamedTuple):
    """A plan that passed the check."""

    file: Path
    gpu: str
    """The model of GPU that it was built on."""
    tensorrt: str
    """The library that built it, such as `TensorRT 10.16.0`."""
    precision: Precision
    """What it runs in. That is FP32 if a plan in FP16 failed the check."""

    def to_dict(self) -> dict[str, str]:
        return {"gpu": self.gpu, "tensorrt": self.tensorrt, "precision": self.precision}


Plans = Mapping[str, Plan]
"""Plans by the name of the Triton model that runs each."""


def models_needing_plans(manifest: Manifest) -> list[str]:
    return [model for model, each in manifest.graphs().items() if backend_of(each).needs_plan]


def read_plans(root: Path, manifest: Manifest, version: int) -> dict[str, Plan]:
    """The recorded plans whose files are unchanged. A missing or damaged record gives none."""
    path = root / manifest.name / str(version) / _RECORD_FILE
    files = _files(root, manifest, version)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} is from a newer boxcar. Upgrade boxcar to use it.")
        return {
            model: Plan(files[model], each["gpu"], each["tensorrt"], each["precision"])
            for model, each in stored["plans"].items()
            if files[model].is_file() and sha256_of(files[model]) == each["sha256"]
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def write_plans(root: Path, manifest: Manifest, version: int, plans: Plans) -> None:
    """Copies the plans into a version's folders, and then records them."""
    files = _files(root, manifest, version)
    for model, plan in plans.items():
        if plan.file != files[model]:
            with replacing(files[model]) as partial:
                shutil.copyfile(plan.file, partial)
    entries = {m: plan.to_dict() | {"sha256": sha256_of(files[m])} for m, plan in plans.items()}
    record = json.dumps({"format_version": FORMAT_VERSION, "plans": entries}, indent=2)
    write_atomically(root / manifest.name / str(version) / _RECORD_FILE, record + "\n")


def _files(root: Path, manifest: Manifest, version: int) -> dict[str, Path]:
    """Where each model's plan is kept, which is beside its stored graph."""
    name, detector = manifest.name, step_name(manifest.name, "detector")
    stages = root / name / str(version) / STAGES_FOLDER
    return {detector: root / detector / str(version) / PLAN_FILE} | {
        stage_name(name, key): stages / f"{key}.plan" for key in manifest.then_models
    }
