"""`--wait`, for the commands that change which version a repository serves."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import model_validator

from boxcar.cli.connection import Target
from boxcar.cli.flags import settings_flags
from boxcar.cli.output import log
from boxcar.client.address import Address
from boxcar.client.rollout import wait_until_served
from boxcar.core.contract import STAGED_SUFFIX
from boxcar.core.errors import ServerError
from boxcar.core.settings import setting
from boxcar.server.presence import Presence, servers_of

if TYPE_CHECKING:
    from boxcar.repository.store import Repository


class Waiting(Target):
    """Whether to wait until running servers have loaded a version, and for which."""

    wait: bool = setting("Return once a running server serves it, or says why not.", default=False)
    wait_timeout: float = setting("Wait at most this many seconds.", "S", 1800, gt=0)

    @model_validator(mode="after")
    def _check_url(self) -> Waiting:
        if self.wait:
            self.address().for_rest()  # a bad URL fails before anything changes
        return self

    def servers(self, store: Repository) -> list[tuple[Address, Address]]:
        """The servers to wait for, each with the address of its status route.

        That is the one at --url, or else each on this machine that serves this repository, or else
        the one at the default URL.
        """
        found = [] if self.url else servers_of(store.root)
        return [
            (self.address(each.tls_url or each.url).for_rest(), self.address(each.status_url))
            for each in found or [Presence("", "")]
        ]

    def until_served(
        self, store: Repository, name: str, version: int, staged: bool = False
    ) -> None:
        if not self.wait:
            return
        fingerprint = store.manifest(name, version).fingerprint
        served = name + STAGED_SUFFIX if staged else name
        for address, status in self.servers(store):
            try:
                wait_until_served(status, served, version, fingerprint, self.wait_timeout)
            except ServerError as error:
                raise ServerError(
                    f"{str(error).rstrip('.')}. The repository has the change all the same."
                ) from error
            log.info("%s serves version %d as %s.", address, version, served)


wait_flags = settings_flags(Waiting, "waiting", only=Waiting.model_fields.keys() - {"timeout"})
