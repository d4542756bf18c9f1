"""Keeping the secrets in URLs out of logs, events and replies."""

import re
from typing import Any

from boxcar.core.errors import quoted

# A URL runs on to the last @, because people do not escape the spaces in their passwords.
_URL = re.compile(r"(?P<scheme>\w+://)(?P<login>.*@)?(?P<host>[^\s/?#;]*)(?P<rest>\S*)", re.DOTALL)
_HOST = re.compile(r"([\w.${}-]+|\[[\w:.%]+\])(:\d{1,5}|:\$\{\w+\})?")
_PLAIN_LOGIN = re.compile(r"(://)[^/\s:]*:[^/\s]*(?=@)")
_PLAIN_PASSWORD = re.compile(r"([?&](?:pass(?:word|wd)?|pwd)=)[^&\s]+", re.IGNORECASE)


def masked(text: str) -> str:
    """Keeps only the scheme, host and port of each URL in a text.

    Any other part may hold a secret.
    """
    return _URL.sub(_masked_url, text)


def _masked_url(url: re.Match[str]) -> str:
    # After a / or ?, an @ may belong to the path, and what follows it is then no host.
    if re.search("[/?#]", url["login"] or "") or not _HOST.fullmatch(url["host"]):
        return f"{url['scheme']}***"
    rest = url["rest"] if url["rest"] in ("", "/") else "/***"
    login = "***@" if url["login"] else ""
    return f"{url['scheme']}{login}{url['host']}{rest}"


def without_passwords(value: Any) -> Any:
    """Removes only the passwords from URLs. It is for metadata, which is meant to be published."""
    if isinstance(value, dict):
        return {without_passwords(key): without_passwords(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_passwords(each) for each in value]
    if isinstance(value, str) and "://" in value:
        return _PLAIN_PASSWORD.sub(r"\1***", _PLAIN_LOGIN.sub(r"\1***", value))
    return value


def shown(value: object) -> str:
    """Quotes users' text for a message.

    It masks first, as cutting the text short could lose an @.
    """
    return quoted(masked(str(value)))
