"""Text files as editors and shells save them."""

import re
import unicodedata
from pathlib import Path

import webencodings

from boxcar.core.errors import FileError


def read_text(path: Path) -> str:
    """The file's text, with plain line ends. It is UTF-8, or UTF-16 with a byte order mark."""
    not_text = FileError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    try:
        text: str = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise not_text from error
    if "\0" in text:  # UTF-32, or UTF-16 with no mark
        raise not_text
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def clean_name(name: str) -> str:
    """Makes a name one line of printable text. Tabs stay, because they separate columns."""
    invisible = r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ud800-\udfff]"
    return unicodedata.normalize(
        "NFC", re.sub(r"[^\S\t]+", " ", re.sub(invisible, "", name)).strip()
    )
