"""The other sites whose pages may call the gateway."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from boxcar.core.errors import UsageError, quoted

ANY = "*"
_USUAL_PORTS = {"http": 80, "https": 443}


def origins_in(given: Iterable[str], has_key: bool) -> list[str]:
    """As browsers write them."""
    origins = [_origin(each) for text in given for each in text.replace(",", " ").split()]
    if ANY in origins and not has_key:
        raise UsageError(
            "--cors-origin '*' would let any site watch and edit your streams. Name the sites, or "
            "set an API key."
        )
    return origins


def _origin(text: str) -> str:
    if text == ANY:
        return ANY
    try:
        parts = urlsplit(text)
        host = (parts.hostname or "").encode("idna").decode()
        plain = (
            host
            and ANY not in host
            and not (parts.path.strip("/") or parts.query or parts.username)
        )
        if plain and parts.scheme:
            port = "" if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f":{parts.port}"
            return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    except ValueError:
        pass
    raise UsageError(
        f"--cors-origin takes a scheme and a host, like https://app.example; not {quoted(text)}."
    )
