"""The exceptions boxcar raises. Each message names the cause and, where there is one, the fix."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class BoxcarError(Exception):
    """Base of every error that boxcar raises on purpose."""

    keys: tuple[str, ...] = ()
    """The keys that lead to the setting at fault, such as ("zones", "door"), if there is one."""


class UsageError(BoxcarError, ValueError):
    """A setting is out of range, or contradicts another."""


class SettingError(UsageError):
    """One setting has a value that cannot be used."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class ModelError(BoxcarError):
    """A model file, its labels or a repository cannot be used."""


class FileError(BoxcarError):
    """A file of names, annotations or settings cannot be read."""


class RequestError(BoxcarError, ValueError):
    """One request's image or options were refused. Sending it again will not help."""


class ImageError(RequestError):
    """A refused image, with a word for the cause that metrics count it under."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class VideoError(BoxcarError):
    """A video or a camera fails. The message is a clause, such as "it has no video"."""


class ServerError(BoxcarError):
    """The server could not start, or failed to answer."""


class UnavailableError(ServerError):
    """The server is overloaded or cannot be reached. A later attempt may work."""


class RequestTimeoutError(ServerError, TimeoutError):
    """No answer came in time. The server may still be working on the request."""


class OverloadedError(UnavailableError):
    """The server works, but a queue is full."""


def quoted(value: object, limit: int = 60) -> str:
    """Users' text as one short, printable line."""
    text = repr(value[: limit + 1] if isinstance(value, str) else value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def one_line(error: BaseException) -> str:
    """The end of a library's message, which is where the cause usually stands."""
    return " ".join(str(error).split())[-300:]


def flag(key: str) -> str:
    """A setting's name as the command line spells it."""
    return "--" + key.replace("_", "-")


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that `word` most likely stands for."""
    word = word[:100]
    return max(
        known,
        key=lambda other: (
            len(word) > 2 and other.startswith(word),
            difflib.SequenceMatcher(None, word, other).ratio(),
        ),
    )


@contextmanager
def about_setting(*keys: str) -> Iterator[None]:
    """Marks an error as caused by this setting, so that the setting's line can be named.

    It wraps a block or decorates a function. The innermost mark counts.
    """
    try:
        yield
    except BoxcarError as error:
        error.keys = error.keys or keys
        raise


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps imports of heavy packages, which the client install leaves out."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BoxcarError(
            f"This needs boxcar's '{extra}' extra ({error.name} is not installed). "
            f"In the boxcar checkout, run: pip install '.[{extra}]'"
        ) from error
