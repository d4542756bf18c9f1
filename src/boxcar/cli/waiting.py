"""`--wait`, for the commands that change which version a repository serves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from boxcar.cli.connection import Target, address_flags
from boxcar.cli.flags import positive, together
from boxcar.cli.output import log
from boxcar.client.address import Address
from boxcar.client.following import wait_until_served
from boxcar.core.contract import STAGED_SUFFIX
from boxcar.core.errors import ServerError
from boxcar.server.presence import Presence, servers_of

if TYPE_CHECKING:
    from boxcar.repository.store import Repository

wait_flags: Callable[[Any], Any] = together(
    click.option("--wait", is_flag=True, help="Until a running server serves it, or says why not."),
    click.option(
        "--wait-timeout",
        type=positive,
        default=1800,
        show_default=True,
        metavar="S",
        help="At most.",
    ),
    address_flags,
)


@dataclass(frozen=True)
class Waiting:
    wanted: bool
    timeout: float
    target: Target

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> Waiting:
        waiting = cls(flags.pop("wait"), flags.pop("wait_timeout"), Target.taken_from(flags))
        if waiting.wanted:
            waiting.target.address().for_rest()  # a bad URL fails before anything changes
        return waiting

    def servers(self, store: Repository) -> list[tuple[Address, Address]]:
        """That of --url, or else each that follows this repository here, or else the usual.

        Each comes with the address of its status route.
        """
        found = [] if self.target.url else servers_of(store.root)
        return [
            (self.target.address(url).for_rest(), self.target.address(status_url).for_rest())
            for url, status_url in found or [Presence("", "")]
        ]

    def until_served(
        self, store: Repository, name: str, version: int, staged: bool = False
    ) -> None:
        if not self.wanted:
            return
        fingerprint, served = (
            store.manifest(name, version).fingerprint,
            name + STAGED_SUFFIX * staged,
        )
        for address, status in self.servers(store):
            try:
                wait_until_served(status, served, version, fingerprint, self.timeout)
            except ServerError as error:
                raise ServerError(
                    f"{str(error).rstrip('.')}. The repository has the change all the same."
                ) from error
            log.info("%s serves version %d as %s.", address, version, served)
