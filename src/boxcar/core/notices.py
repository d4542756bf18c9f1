"""How a server has fared with the version that it was last offered of each detector."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple

State = Literal["loading", "serving", "failed"]


class Notice(NamedTuple):
    version: int
    fingerprint: str | None
    """None where the version's manifest cannot be read."""
    state: State
    reason: str | None = None


def notices_text(notices: Mapping[str, Notice]) -> str:
    return json.dumps({name: notice._asdict() for name, notice in notices.items()})


def notices_in(text: str) -> dict[str, Notice]:
    stored = json.loads(text).items()
    return {name: Notice(*(each[key] for key in Notice._fields)) for name, each in stored}
