"""The Python files that make a built repository self-contained."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_LAYERS = ("core", "vision", "steps")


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
    for layer in _LAYERS:
        for path in sorted((_PACKAGE / layer).glob("*.py")):
            files[f"boxcar/{layer}/{path.name}"] = path.read_bytes()
    return files


def source_code() -> bytes:
    """All that decides what a build writes, for its fingerprint."""
    entries = b"".join(entry_code(step) for step in ("preprocess", "detector", "postprocess"))
    layers = (*_LAYERS, "families", "repository")
    paths = sorted(path for layer in layers for path in (_PACKAGE / layer).rglob("*.py"))
    return entries + b"".join(path.read_bytes() for path in paths)
