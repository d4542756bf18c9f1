"""Decoding one huge image in a process of its own.

Its decoder then cannot hold Python's lock against the small ones, its memory goes back to the
system, and if that runs out only its own request fails.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from boxcar.core.arrays import Outputs
from boxcar.core.errors import ImageError, ServerError
from boxcar.core.geometry import Region
from boxcar.core.manifest import Manifest
from boxcar.steps.preprocess import Preprocessor

_MAX_SECONDS = 600
_FIRST_TO_BE_KILLED = "1000"


def preprocess_in_new_process(folder: Path, payload: bytes, region: Region = ()) -> Outputs:
    """Runs the first step on one image in a new process. `folder` holds the manifest."""
    command = [sys.executable, "-m", __name__, *map(repr, region)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run(
        command,
        input=payload,
        capture_output=True,
        cwd=folder,
        env=environment,
        timeout=_MAX_SECONDS,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ServerError(
            f"Decoding this huge image failed ({reason or 'its process was killed'}). "
            "The server may have too little memory for it: send a smaller one."
        )
    outputs: Outputs | tuple[str, str] = pickle.loads(done.stdout)
    if isinstance(outputs, tuple):
        raise ImageError(*outputs)
    return outputs


def main() -> None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(_FIRST_TO_BE_KILLED)
    try:
        region = tuple(map(float, sys.argv[1:]))
        outcome: object = Preprocessor(Manifest.read(Path()))(sys.stdin.buffer.read(), region)
    except ImageError as error:
        outcome = (error.cause, str(error))
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    main()
