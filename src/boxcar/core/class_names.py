"""Class names: making them up, listing them, and comparing those of two versions."""

from collections.abc import Sequence

from boxcar.core.options import folded
from boxcar.core.phrases import Phrases


def named_after(entry: str, ids: Sequence[str]) -> tuple[str, ...]:
    """Names for the classes of a pipeline's detector that has none.

    Several classes keep their ids in their names, as classes of one name would count as one.
    """
    return (entry,) if len(ids) == 1 else tuple(f"{entry}_{each}" for each in ids)


def names_lost(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """The class names that a request could use before, and cannot after."""
    still_known = {folded(name) for name in after} | {str(index) for index in range(len(after))}
    return [name for name in dict.fromkeys(before) if folded(name) not in still_known]


def names_renumbered(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """The class names that both versions have, but under different ids."""
    now = dict(enumerate(map(folded, after)))
    kept = set(now.values())
    moved = (name for id, name in enumerate(before) if now.get(id) != folded(name))
    return [name for name in dict.fromkeys(moved) if folded(name) in kept]


def lost_names(before: Sequence[str], after: Sequence[str]) -> str:
    """The lost names, as text for a message. It is empty if requests can still use them all."""
    return "" if isinstance(after, Phrases) else listed(names_lost(before, after))


def listed(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, as text for a message."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
