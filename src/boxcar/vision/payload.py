"""From what a client sent to an image file's bytes and format."""

import binascii
import re
from urllib.parse import unquote_to_bytes

from boxcar.core.errors import ImageError

FORMATS = "JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF or HEIC"

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}.\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,8}avi[fs])",
    "HEIF": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
}
_IMAGE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), pattern) for name, pattern in _SIGNATURES.items()),
    re.DOTALL,
)

_SEND_BYTES = "The server opens nothing itself: send the file's bytes, or their base64."
_MISTAKES = [
    (rb"\s*[a-z][a-z0-9+.-]*://", f"a URL. {_SEND_BYTES}"),
    (
        rb"[^\0-\x1f]{1,1000}\.(jpe?g|png|webp|bmp|tiff?|gif|avif|hei[cf])\s*\Z"
        rb"|(?!/9j/)(~|\.{0,2}|[a-z]:)[/\\][^\0-\x1f]{1,300}\s*\Z",
        f"a file path. {_SEND_BYTES} With curl, write @ before the name.",
    ),
    (rb"--.{1,80}\r\ncontent-", "a multipart form. With curl, use --data-binary in place of -F."),
    (rb"b['\"]", "the printed form of Python bytes. Call .decode() on the base64."),
    (rb"\xff\x0a|....JXL ", f"a JPEG XL file, which is not supported. Send it as {FORMATS}."),
    (rb"\xffO\xffQ|....jP  ", f"a JPEG 2000 file, which is not supported. Send it as {FORMATS}."),
    (rb"%PDF", f"a PDF. Send a page as {FORMATS}."),
    (rb".{0,400}<svg", f"an SVG drawing. Render it as {FORMATS}."),
    (rb"\s*<(!doctype|html)", "a web page, as a failed download leaves. Fetch the image again."),
    (rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI", "a video. Send its frames one at a time."),
    (rb"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull` to get the file."),
]
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


def is_image(data: bytes) -> bool:
    return _IMAGE.match(data) is not None


def unwrap(payload: bytes, max_bytes: int) -> tuple[bytes, str]:
    """Returns the file inside `payload`, and the format that its signature shows."""
    data = payload
    match = _IMAGE.match(data)
    if match is None:
        # Text more than twice the limit cannot be the base64 of a file within it.
        if len(payload) > 2 * max_bytes:
            _check_length(len(payload) * 3 // 4, max_bytes)
        data = _from_text(payload)
        match = _IMAGE.match(data)
    if match is None:
        raise ImageError("not_an_image", _what_it_is(payload, data))
    _check_length(len(data), max_bytes)
    return data, str(match.lastgroup)


def _check_length(length: int, max_bytes: int) -> None:
    if length > max_bytes:
        raise ImageError(
            "too_large",
            f"The image file is too large: {length:,} bytes, and the limit is {max_bytes:,}. "
            "Send a smaller file, or build with a higher --max-image-bytes.",
        )


def _from_text(payload: bytes) -> bytes:
    """The bytes that base64 or a data: URL stands for; any other payload unchanged."""
    text = payload.removeprefix(b"\xef\xbb\xbf").strip()
    if text[:5].lower() == b"data:":
        header, _, text = text.partition(b",")
        if b"%" in text:
            text = unquote_to_bytes(text)
        if not header.lower().rstrip().endswith(b";base64"):
            return text
    text = text.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    if text.translate(None, _BASE64_ALPHABET):
        return payload
    # One character past a group of four holds no whole byte: the text was cut there.
    return binascii.a2b_base64((text[:-1] if len(text) % 4 == 1 else text) + b"==")


def _what_it_is(payload: bytes, decoded: bytes) -> str:
    if payload.strip()[-1:] in (b"", b",") and not decoded:
        return f"The image is empty. Send a {FORMATS} file."
    for pattern, mistake in _MISTAKES:
        for data in (payload, decoded):
            if re.match(pattern, data[:2000], re.DOTALL | re.IGNORECASE):
                return f"The image is {mistake}"
    if _IMAGE.match(_from_text(payload[:48])):
        return "The image's base64 is damaged: it holds other characters. Encode the file again."
    return f"The data is not an image. Send a {FORMATS} file, or its base64."
