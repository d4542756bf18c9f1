"""The phrases that a detector with text prompts looks for."""

import json
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

from boxcar.core.errors import RequestError, quoted

MAX_PHRASES, MAX_PHRASE_CHARACTERS = 512, 200
_NOT_IN_A_LINE = ("Cc", "Cs", "Zl", "Zp")  # control codes, lone surrogates and line breaks


class Phrases(tuple[str, ...]):
    """The labels of a detector that takes text prompts.

    A detector's own are only its default, and may be none. The option `classes` replaces them,
    where for any other detector it picks some of its labels.
    """


def is_own_model(labels: Sequence[str]) -> bool:
    """Whether these are the labels of a user's own model, which lists none."""
    return not labels and not isinstance(labels, Phrases)


def phrases_in(text: str) -> Phrases:
    """Reads the option `classes` as phrases. Raises `RequestError` if they are past a limit."""
    names = json_names(text)
    if names is None:
        names = [_inside(part, "''", '""') for part in _inside(text, "[]").split(",")]
    names = [name.strip() for name in names]
    phrases = Phrases(filter(None, names))
    if not all(names[: len(phrases)]):  # leaving it out would change the later phrases' ids
        raise RequestError(f"The phrase at place {names.index('')} of classes is empty. Remove it.")
    if len(phrases) > MAX_PHRASES:
        raise RequestError(
            f"classes has {len(phrases):,} phrases, and the limit is {MAX_PHRASES}. Send fewer."
        )
    for phrase in phrases:
        if len(phrase) > MAX_PHRASE_CHARACTERS:
            raise RequestError(
                f"The phrase {quoted(phrase)} is longer than {MAX_PHRASE_CHARACTERS} characters. "
                "Shorten it, or put commas between the phrases."
            )
        if any(unicodedata.category(each) in _NOT_IN_A_LINE for each in phrase):
            raise RequestError(
                f"The phrase {quoted(phrase)} has a line break or a control character. Put commas "
                "between the phrases."
            )
    return phrases


def json_names(text: str) -> list[str] | None:
    """The names in a JSON list, in which a name may hold commas. None for any other text."""
    with suppress(ValueError, RecursionError):
        names = json.loads(text)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names
    return None


def _inside(text: str, *pairs: str) -> str:
    """The text without these brackets or quotes around it, which a list's printed form has."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in pairs else text
