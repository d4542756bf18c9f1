"""How a server has fared with the version that it was last offered of each detector."""

from __future__ import annotations

from typing import Literal, NamedTuple

State = Literal["loading", "serving", "failed"]


class Notice(NamedTuple):
    version: int
    fingerprint: str | None
    """None where the version's manifest cannot be read."""
    state: State
    reason: str | None = None
