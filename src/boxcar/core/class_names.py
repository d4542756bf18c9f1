"""Comparing the class names of two versions."""

from collections.abc import Sequence

from boxcar.core.options import folded

_NAMES_SHOWN = 5


def lost_names(before: Sequence[str], after: Sequence[str]) -> str:
    """The names that a request could use before and not after, for a message. Empty if none."""
    still_known = {folded(name) for name in after} | {str(index) for index in range(len(after))}
    lost = [name for name in dict.fromkeys(before) if folded(name) not in still_known]
    more = f" and {len(lost) - _NAMES_SHOWN} more" if len(lost) > _NAMES_SHOWN else ""
    return ", ".join(lost[:_NAMES_SHOWN]) + more
