"""Any other detector, as a contract file describes it."""

from collections.abc import Iterator

from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.guesses import near_misses
from boxcar.families.layouts.layout import Layout


class Contracted(LaidOut):
    name = "contract"

    def layouts(self) -> Iterator[Layout]:
        contract = self.export.overrides.contract
        assert contract is not None
        layout = contract.layout(self.export)
        yield layout
        yield from near_misses(layout)

    def evidence(self) -> list[str]:
        return ["--contract describes it"]
