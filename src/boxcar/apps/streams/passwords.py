"""Keeping the secrets in URLs out of logs, events and replies."""

import re
from typing import Any

from boxcar.core.errors import quoted

# Up to the last @, because people do not escape the ones in their passwords.
_LOGIN = re.compile(r"://.*@", re.DOTALL)
_SECRET_NAME = r"pass|pwd|secret|token|key|auth|sig|credential"
_PARAMETER = re.compile(rf"((?:{_SECRET_NAME})[\w-]{{0,20}}=)[^&\s]+", re.IGNORECASE)


def masked(text: str) -> str:
    head, mark, rest = text.partition("://")
    if not mark:
        return text
    return head + _PARAMETER.sub(r"\1***", _LOGIN.sub("://***@", mark + rest, count=1))


def masked_throughout(value: Any) -> Any:
    """Of a JSON value."""
    if isinstance(value, dict):
        return {masked(key): masked_throughout(each) for key, each in value.items()}
    if isinstance(value, list):
        return [masked_throughout(each) for each in value]
    return masked(value) if isinstance(value, str) else value


def shown(value: Any) -> str:
    """Users' text for a message. It is masked first, as cutting it short could lose the @."""
    return quoted(masked_throughout(value))
