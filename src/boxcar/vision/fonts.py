"""A font that has a label's letters."""

import subprocess
from functools import lru_cache

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Where fontconfig is absent, as on macOS, Windows and slim containers. Pillow searches for these.
_WIDE_FONTS = ("Arial Unicode.ttf", "msyh.ttc", "NotoSansCJK-Regular.ttc", "DejaVuSans.ttf")


@lru_cache(maxsize=512)
def font_for(label: str, size: int) -> Font | None:
    """None where no installed font can write it."""
    if label.isascii():
        return ImageFont.load_default(size)
    for name in (*_installed_for(label), *_WIDE_FONTS):
        try:
            font = ImageFont.truetype(name, size)
        except OSError:
            continue
        missing = bytes(font.getmask("\U0010fffd"))
        if all(letter.isspace() or bytes(font.getmask(letter)) != missing for letter in label):
            return font
    return None


@lru_cache(maxsize=512)
def _installed_for(label: str) -> list[str]:
    letters = " ".join(f"{ord(letter):x}" for letter in sorted(set(label)))
    command = ["fc-match", "--format=%{file}", f"sans:charset={letters}"]
    try:
        return [subprocess.run(command, capture_output=True, text=True, timeout=10).stdout]
    except (OSError, subprocess.SubprocessError):
        return []
