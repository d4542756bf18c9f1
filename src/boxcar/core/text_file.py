"""Text files as editors and shells save them."""

import codecs
import re
import unicodedata
from pathlib import Path

from boxcar.core.errors import FileError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    """The file's text, without byte order marks and with plain line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    text: str | None
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = _western(data)
    if text is None or "\0" in text:
        raise FileError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.")
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    fenced = re.fullmatch(r"\s*```\w*(\n.*\n)```\s*", text, re.DOTALL)  # as pasted from a chat
    return fenced[1] if fenced else text


def clean_name(name: str) -> str:
    """One line of printable text, without terminal colours. Tabs stay, as they part columns."""
    unseen = r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ud800-\udfff]"
    return unicodedata.normalize("NFC", re.sub(r"[^\S\t]+", " ", re.sub(unseen, "", name)).strip())


def _western(data: bytes) -> str | None:
    """Windows' western code page, where few bytes need it. Other scripts would come out wrong."""
    accented = sum(byte > 127 for byte in data)
    letters = sum(chr(byte).isalpha() for byte in data if byte < 128)
    try:
        return data.decode("cp1252") if accented * 3 <= letters else None
    except UnicodeDecodeError:
        return None
