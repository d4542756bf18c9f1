"""Keeping the secrets in URLs out of logs, events and replies."""

import re
from typing import Any

from boxcar.core.errors import quoted

_LIKELY_SECRET = re.compile(
    r"((?:pass|pwd|secret|token|key|auth|sig|credential)[\w-]{0,20}=)[^&\s]+", re.IGNORECASE
)
_PLAIN_LOGIN = re.compile(r"(://)[^/\s:]*:[^/\s]*(?=@)")
_PLAIN_PASSWORD = re.compile(r"([?&](?:pass(?:word|wd)?|pwd)=)[^&\s]+", re.IGNORECASE)


def masked(text: str) -> str:
    """For a source or a message, where hiding too much does no harm."""
    head, mark, rest = text.partition("://")
    # Up to the last @, because people do not escape the ones in their passwords.
    _, at, place = rest.rpartition("@")
    return head + mark + _LIKELY_SECRET.sub(r"\1***", f"***@{place}" if at else place)


def without_passwords(value: Any) -> Any:
    """For a user's own JSON, where a link to a map must come back as it was."""
    if isinstance(value, dict):
        return {without_passwords(key): without_passwords(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_passwords(each) for each in value]
    if isinstance(value, str) and "://" in value:
        return _PLAIN_PASSWORD.sub(r"\1***", _PLAIN_LOGIN.sub(r"\1***", value))
    return value


def shown(value: object) -> str:
    """Users' text for a message. It is masked first, as cutting it short could lose the @."""
    return quoted(masked(str(value)))
