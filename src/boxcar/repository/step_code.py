"""The Python files that make a built repository self-contained."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from boxcar.backends.registry import backend_of
from boxcar.core.contract import CROPS_STEP, STEPS, TEXT_STEP
from boxcar.core.manifest import LOCK_FILE, Manifest

_PACKAGE = Path(__file__).parent.parent
ENTRY_FILE, LIBRARY_FOLDER = "model.py", "boxcar"
# Every step carries these packages, with all their sub-packages.
STEP_PACKAGES = ("core", "vision", "steps")
_BUILD_PACKAGES = ("graph", "families", "compiler", "backends", "repository", "build")


def python_steps(manifest: Manifest) -> list[str]:
    """The steps that have Python code. On Triton's own GPU backends, the detector has none."""
    return [step for step in STEPS if step != "detector" or backend_of(manifest).runs_in_step]


def entry_code(step: str) -> bytes:
    """The `model.py` of a step, or of `blank`."""
    packaged = _PACKAGE / "_entries" / step / ENTRY_FILE
    in_checkout = _PACKAGE.parent.parent / step / ENTRY_FILE
    return (packaged if packaged.exists() else in_checkout).read_bytes()


def library_files() -> dict[str, bytes]:
    """The library that every step carries, by path within the step's version folder."""
    files = {f"{LIBRARY_FOLDER}/__init__.py": b'"""The part of boxcar that this step runs."""\n'}
    for path in _modules_of(STEP_PACKAGES):
        files[f"{LIBRARY_FOLDER}/{path.relative_to(_PACKAGE).as_posix()}"] = path.read_bytes()
    return files


def own_files(step: str) -> dict[str, bytes]:
    """A step's files other than the library.

    The detector's lock file is among them, as a step cannot make it in a read-only repository.
    """
    return {ENTRY_FILE: entry_code(step)} | ({LOCK_FILE: b""} if step == "detector" else {})


def step_files(step: str) -> dict[str, bytes]:
    return own_files(step) | library_files()


def source_code() -> bytes:
    """All that decides what a build writes, for its fingerprint."""
    modules = _modules_of((*STEP_PACKAGES, *_BUILD_PACKAGES))
    return b"".join(
        [
            *map(entry_code, (*STEPS, CROPS_STEP, TEXT_STEP)),
            *(path.read_bytes() for path in modules),
        ]
    )


def this_boxcar() -> str:
    """This boxcar's version, with a hash of its code, since installs come from any commit."""
    return f"{version('boxcar')}+{hashlib.sha256(source_code()).hexdigest()[:8]}"


def _modules_of(packages: tuple[str, ...]) -> list[Path]:
    return sorted(path for package in packages for path in (_PACKAGE / package).rglob("*.py"))
