"""The Python files that make a built repository self-contained."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# Every step carries these packages, with all their sub-packages.
STEP_PACKAGES = ("core", "vision", "steps")
_BUILD_PACKAGES = ("graph", "families", "compiler", "backends", "repository", "build")


def entry_code(step: str) -> bytes:
    """The `model.py` of a step, or of `blank`."""
    packaged = _PACKAGE / "_entries" / step / "model.py"
    in_checkout = _PACKAGE.parent.parent / step / "model.py"
    return (packaged if packaged.exists() else in_checkout).read_bytes()


def step_files(step: str) -> dict[str, bytes]:
    """Contents by path within the step's version folder."""
    files = {
        "model.py": entry_code(step),
        "boxcar/__init__.py": b'"""The part of boxcar that this step runs."""\n',
    }
    for path in _modules_of(STEP_PACKAGES):
        files[f"boxcar/{path.relative_to(_PACKAGE).as_posix()}"] = path.read_bytes()
    return files


def source_code() -> bytes:
    """All that decides what a build writes, for its fingerprint."""
    entries = b"".join(entry_code(step) for step in ("preprocess", "detector", "postprocess"))
    modules = _modules_of((*STEP_PACKAGES, *_BUILD_PACKAGES))
    return entries + b"".join(path.read_bytes() for path in modules)


def _modules_of(packages: tuple[str, ...]) -> list[Path]:
    return sorted(path for package in packages for path in (_PACKAGE / package).rglob("*.py"))
