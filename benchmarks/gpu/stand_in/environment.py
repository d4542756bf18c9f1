"""Starting `boxcar serve` with the stand-in."""

import sys
import venv
from pathlib import Path

BACKEND = "onnxruntime-gpu"


def python_with_stand_in(folder: Path) -> Path:
    """Makes a Python with this one's packages, whose every process imports the stand-in first.

    It is a virtual environment, because Triton's steps ignore PYTHONPATH.
    """
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    checkout = Path(__file__).parents[3]
    folders = [checkout, *(each for each in sys.path if Path(each).is_absolute())]
    lines = [*map(str, folders), "import benchmarks.gpu.stand_in.provider"]
    (packages / "stand_in.pth").write_text("\n".join(lines))
    return folder / "bin/python"
