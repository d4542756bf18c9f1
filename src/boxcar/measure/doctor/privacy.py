"""Taking out of a report what says who wrote it. Libraries' messages can hold any of it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from boxcar.streams.passwords import masked

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 6  # a shorter value, such as 1 or true, is a switch
_PATTERNS = {
    r"hostname=\S+": "hostname=***",
    r"\b(GPU|MIG)-[0-9a-f][0-9a-f-]*": r"\1-***",
}


def without_secrets(report: Any, folders: Iterable[Path]) -> Any:
    """`folders` are the user's own, and are left out of paths."""
    hidden = {
        value: "***"
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    }
    hidden |= {f"{folder}/": "" for folder in folders if folder.name}
    if (home := Path.home()).name:
        hidden[f"{home}/"] = "~/"

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        if isinstance(value, str):
            value = masked(value)
            for text in sorted(hidden, key=len, reverse=True):
                value = value.replace(text, hidden[text])
            for pattern, replacement in _PATTERNS.items():
                value = re.sub(pattern, replacement, value)
        return value

    return clean(report)
