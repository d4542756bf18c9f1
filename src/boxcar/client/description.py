"""The description of a served model, which clients read from its config."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from boxcar.core.attributes import attribute_keys
from boxcar.core.contract import (
    BOXES_TASK,
    BUILD_ID,
    DESCRIPTION,
    IMAGE,
    OUTPUTS,
    PRECISION,
    RUNS_ON,
)
from boxcar.core.errors import RequestError, UsageError
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.core.options import (
    OptionReader,
    Options,
    as_parameters,
    labels_in_effect,
    require_phrases,
)
from boxcar.core.phrases import Phrases
from boxcar.core.second_stage import SecondStage
from boxcar.core.whole_image import ATTRIBUTE_KEYS

_OWN_AT_ONCE = 4


@dataclass(frozen=True)
class Description:
    """What a client needs to know of a served detector: its classes, defaults and input size."""

    family: str
    defaults: dict[str, Any]
    max_image_bytes: int
    labels: Sequence[str]
    """The classes that options can name, or its default `Phrases`. A user's own model has none."""
    version: int
    """It is 0 for a user's own model, whose config does not say."""
    build: str | None
    """A hash that differs between builds with different answers. Only `boxcar serve` gives it."""
    precision: str | None
    runs_on: str | None
    """The library and the device. Only `boxcar serve` gives this and `precision`."""
    task: str
    resize: Resize | None
    """What an image may be shrunk to before it is sent. None if it must arrive as it is."""
    at_once: int
    """How many images its instances take together, with one full batch each."""
    then: list[SecondStage] = field(default_factory=list)
    outputs: dict[str, tuple[bool, int]] = field(default_factory=dict)
    """For each output, whether it holds bytes, and its rank."""

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> Description:
        """Raises `LookupError` for a model that lacks a detector's tensors."""
        parameters = config.get("parameters", {})
        outputs = {
            each["name"]: (each["data_type"] == "TYPE_STRING", len(each["dims"]))
            for each in config["output"]
        }
        if DESCRIPTION not in parameters:
            return cls._of_own_model(config, outputs)
        stored = json.loads(parameters[DESCRIPTION]["string_value"])
        stored["version"] = int(config["version_policy"]["specific"]["versions"][0])
        for name, key in {"build": BUILD_ID, "precision": PRECISION, "runs_on": RUNS_ON}.items():
            stored[name] = parameters.get(key, {}).get("string_value")
        stored["resize"], stored["outputs"] = Resize.of(stored["resize"]), outputs
        if stored["task"] in ATTRIBUTE_KEYS:
            stored["resize"] = None
        stored["then"] = list(map(SecondStage.of, stored.get("then", ())))
        if stored.get("prompts"):
            stored["labels"] = Phrases(stored["labels"])
        return cls(**{name: stored[name] for name in cls.__annotations__})

    @classmethod
    def _of_own_model(
        cls, config: Mapping[str, Any], outputs: dict[str, tuple[bool, int]]
    ) -> Description:
        needed = [each["name"] for each in config["input"] if not each.get("optional")]
        has_outputs = all(spec.name in outputs for spec in OUTPUTS)
        if needed != [IMAGE] or not has_outputs or config.get("max_batch_size"):
            raise LookupError(config["name"])
        return cls(
            family="own",
            defaults=asdict(Options()),
            max_image_bytes=Limits.max_image_bytes,
            labels=[],
            version=0,
            build=None,
            precision=None,
            runs_on=None,
            task=BOXES_TASK,
            resize=None,
            at_once=_OWN_AT_ONCE,
            outputs=outputs,
        )

    @property
    def has_prompts(self) -> bool:
        return isinstance(self.labels, Phrases)

    def asked_for(self, given: Mapping[str, Any]) -> Description:
        """The detector as requests with these options see it. Only text prompts change it.

        Raises `RequestError` if it then has no phrases.
        """
        phrases = require_phrases(labels_in_effect(self.labels, as_parameters(given)))
        if phrases == self.labels:
            return self
        then = [stage.renumbered(self.labels, phrases) for stage in self.then]
        defaults = asdict(Options.of(self.defaults).renumbered(self.labels, phrases))
        return replace(self, labels=phrases, then=then, defaults=defaults)

    @property
    def every_label(self) -> list[str]:
        """The name of each class id in its answers, with those of a pipeline's other detectors."""
        return [*self.labels, *(label for stage in self.then for label in stage.labels)]

    @property
    def attributes(self) -> dict[str, bool]:
        """The keys of its attributes, each with whether it is text."""
        return attribute_keys(self.outputs)

    def require_objects(self, what: str, fix: str = "Leave it out.") -> None:
        """Raises `UsageError` if the model looks at the whole image. `what` is what needs boxes."""
        if self.task in ATTRIBUTE_KEYS:
            raise UsageError(
                f"{what} needs a detector, and this model finds no objects: its task is "
                f"{self.task}. {fix}"
            )

    def options_for(self, given: Mapping[str, Any]) -> Options:
        """What a request with these options gets. Raises `UsageError` for a bad one."""
        try:
            return OptionReader(self.labels).read(as_parameters(given), Options.of(self.defaults))
        except RequestError as error:
            raise UsageError(str(error)) from error
