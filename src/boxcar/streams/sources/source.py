"""Parses and checks a stream's `source`."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from boxcar.core.errors import UsageError
from boxcar.core.passwords import masked
from boxcar.vision.video.reader import SourceKind

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{([^}]*)\}?")
_NETWORK = f"a URL that starts with {', '.join(SCHEMES[:-1])} or {SCHEMES[-1]}"


@dataclass(frozen=True)
class Source:
    """A camera's URL, a video file or a device."""

    kind: SourceKind
    location: str = field(repr=False)
    """The URL or the path, with its secrets."""
    shown: str
    """The form for logs and replies, with no secrets."""

    @classmethod
    def of_network(cls, url: str, typed: str | None = None) -> Source:
        """Reads a source that must be a network URL, as API callers may not open local files.

        `typed` is the streams file's text, before its variables were expanded.
        """
        scheme, mark, rest = url.strip().partition("://")
        if not mark or scheme.lower() not in SCHEMES:
            raise UsageError(
                f"source must be {_NETWORK}. Files and devices go in the streams file."
            )
        if typed is None and "${" in rest:
            raise UsageError("${VAR} is read only in the streams file. Send the URL itself.")
        url = f"{scheme.lower()}://{rest}"
        try:
            parts = urlsplit(url)
            valid = parts.hostname and parts.port != 0 and url.isprintable() and " " not in url
        except ValueError:
            valid = False
        if not valid:
            raise UsageError(
                "source is not a valid URL. Percent-encode any space, and any / ? or # in its "
                "password; the streams file does that for a password given as ${VAR}."
            )
        if typed and "://" not in typed:  # a variable holds the scheme, and the rest is as typed
            return cls("network", url, re.sub(r"\}.+", "}***", typed))
        return cls("network", url, masked(typed or url))

    @classmethod
    def of_file_entry(cls, typed: str, folder: Path) -> Source:
        """Reads a source from the streams file. A relative path starts from `folder`."""
        typed = typed.strip()
        login = re.match(r"\w+://[^/]*@", typed)
        end = login.end() if login else 0
        text = expanded(typed[:end], escape=True) + expanded(typed[end:])
        if "://" in text and not text.startswith("file://"):
            return cls.of_network(text, typed)
        if re.fullmatch(r"[0-9]{1,3}|/dev/(video|v4l/).*", text):
            return cls("device", f"/dev/video{int(text)}" if text.isdigit() else text, typed)
        path = folder / os.path.expanduser(text.removeprefix("file://"))  # noqa: PTH111
        if not os.path.isfile(path):  # noqa: PTH113  # Path would raise for a name that is too long
            # A URL that lost its scheme may hold a password.
            named = "" if re.search("[@=]", typed) else f" {typed!r}"
            raise UsageError(f"source{named} is not a file, a /dev/video device, or {_NETWORK}.")
        return cls("file", str(path.absolute()), typed)


def expanded(text: str, escape: bool = False) -> str:
    """Replaces each ${VAR} with that variable's value, and $${ with ${."""

    def value_of(match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            return "$"
        if not (re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and match[0].endswith("}")):
            raise UsageError("a variable is written ${NAME}. For a literal ${, write $${.")
        if not (value := os.environ.get(name, "").strip("\r\n")):
            raise UsageError(f"the variable {name} is not set. Export it before you start boxcar.")
        return quote(value, safe=":") if escape else value

    return _VARIABLE.sub(value_of, text)
