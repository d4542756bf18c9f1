"""A model's metadata and config, as its server reports them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from boxcar.client import control
from boxcar.client.address import Address
from boxcar.core.contract import DESCRIPTION, IMAGE, STAGE_MARK, TensorSpec
from boxcar.core.errors import BoxcarError, RequestError, ServerError, UnavailableError


def model_path(name: str, version: str = "") -> str:
    return f"/v2/models/{quote(name, STAGE_MARK)}" + (f"/versions/{version}" if version else "")


def describe(tensor: TensorSpec) -> str:
    return f"{tensor.name} {tensor.datatype} {list(tensor.dims)}"


@dataclass(frozen=True)
class Model:
    """A model on a server, with the inputs that it takes."""

    name: str
    version: str
    """Empty for the newest."""
    inputs: list[TensorSpec]
    """Their shapes include the batch axis."""
    config: dict[str, Any]
    """Empty if the server keeps it from clients."""

    @classmethod
    def find(cls, address: Address, name: str, version: str = "") -> Model | None:
        path, config = model_path(name, version), {}
        try:
            listed = control.call(address, path)["inputs"]
            inputs = [TensorSpec(i["name"], i["datatype"], tuple(i["shape"])) for i in listed]
        except UnavailableError:
            raise
        except (ServerError, RequestError, KeyError):
            return None
        with suppress(BoxcarError):
            config = control.call(address, f"{path}/config")
        return cls(name, version, inputs, config)

    @classmethod
    def require(cls, address: Address, name: str, version: str = "") -> Model:
        if model := cls.find(address, name, version):
            return model
        which = f"{name} in version {version}" if version else name
        raise ServerError(
            f"{address} has no model named {which}. Name one that `boxcar status` lists, with "
            "--model."
        )

    @property
    def required_inputs(self) -> list[TensorSpec]:
        optional = {each["name"] for each in self.config.get("input", ()) if each.get("optional")}
        return [each for each in self.inputs if each.name not in optional]

    @property
    def batches(self) -> bool:
        return bool(self.config.get("max_batch_size"))

    @property
    def steps(self) -> list[dict[str, Any]]:
        """An ensemble's steps, as its config lists them."""
        return list(self.config.get("ensemble_scheduling", {}).get("step", ()))

    @property
    def caches(self) -> bool:
        return bool(self.config.get("response_cache", {}).get("enable"))

    @property
    def is_detector(self) -> bool:
        return [(each.name, each.datatype) for each in self.inputs] == [(IMAGE, "BYTES")]

    @property
    def is_built_by_boxcar(self) -> bool:
        return self.is_detector and DESCRIPTION in self.config.get("parameters", {})

    @property
    def takes_text(self) -> bool:
        """Whether its only input is one string, so that it can serve as the blank model."""
        first = self.inputs[0] if len(self.inputs) == 1 and not self.is_detector else None
        return first is not None and first.datatype == "BYTES" and set(first.dims) <= {-1, 1}
