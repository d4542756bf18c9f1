"""Turning the settings, and the files that they name, into `Overrides`."""

import re
from pathlib import Path

from boxcar.build.contract_file import read_contract
from boxcar.build.label_file import read_structured
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import UsageError, about_setting, quoted
from boxcar.core.manifest import Device
from boxcar.core.text_file import read_text
from boxcar.families.layouts.layout import Anchors
from boxcar.families.overrides import Overrides

_MIN_LARGEST_ANCHOR = 20  # a model's own `anchors` tensor is in strides, and stays under this


def overrides_of(settings: BuildSettings, device: Device) -> Overrides:
    """A contract's `input` fills in the settings that no flag gives."""
    contract, from_contract = None, {}
    if settings.contract is not None:
        contract = read_contract(Path(settings.contract).expanduser(), settings.given())
        described = contract.input.as_settings()
        from_contract = {
            key: value for key, value in described.items() if getattr(settings, key) is None
        }
        settings = settings.updated(**from_contract)
    return Overrides(
        family=settings.family,
        contract=contract,
        size=settings.input_size(),
        square=settings.square or device == "gpu",  # a GPU's batch is one tensor of one size
        resize=settings.resize,
        padding=contract.input.padding if contract else None,
        channel_order=settings.channel_order,
        mean=settings.levels("mean"),
        std=settings.levels("std"),
        anchors=() if settings.anchors is None else _anchors(settings.anchors),
        verify=not settings.no_verify,
        from_contract=frozenset(from_contract),
    )


@about_setting("anchors")
def _anchors(given: object) -> Anchors:
    """Reads anchors from numbers with any brackets, a text file of them, or a model's YAML."""
    path = Path(str(given)).expanduser()
    if re.search(r"[^\d\s.,;x×\[\]()]", str(given)):  # it is more than numbers, so it is a file
        is_yaml = path.suffix.lower() in (".yaml", ".yml", ".json")
        given = read_structured(path) if is_yaml else re.sub("#.*", "", read_text(path))
        given = given.get("anchors", "") if isinstance(given, dict) else given
    try:
        sizes = [float(word) for word in re.findall(r"[^\s,;x×\[\]()'\"]+", str(given))]
    except ValueError:
        sizes = []
    if not sizes or len(sizes) % 2 or not all(0 < size < 10_000 for size in sizes):
        raise UsageError(
            "--anchors takes pairs of width and height, like 10,13,16,30, or a file of them; "
            f"not {quoted(given)}."
        )
    if max(sizes) < _MIN_LARGEST_ANCHOR:
        raise UsageError("--anchors are in pixels. Multiply each level's by its stride.")
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))
