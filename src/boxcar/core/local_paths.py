"""Refusing a URL where boxcar needs a path, as it would otherwise write a folder named `s3:`."""

import os
import re
from pathlib import Path

from boxcar.core.errors import UsageError

# One slash is enough, because `Path` turns s3://bucket into s3:/bucket.
_URL = re.compile(r"([a-z][a-z0-9+.-]+):/", re.IGNORECASE)


def local_path(
    given: str | os.PathLike[str],
    subject: str = "This",
    fix: str = "Name a local path, and copy the files yourself. If it is one, start it with ./",
) -> Path:
    """Returns the path, or raises `UsageError` for a URL.

    The message shows only the URL's scheme, as the rest may hold a secret.
    """
    if url := _URL.match(os.fspath(given)):
        raise UsageError(
            f"{subject} must be a path on this machine, not a URL ({url[1]}://). {fix}"
        )
    return Path(given)
