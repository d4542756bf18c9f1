"""What a build learns about a model before it edits the graph, and how that is reported."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from boxcar.build.labels import Labels, labels_for
from boxcar.build.prompts.encoding import text_encoder_of, with_phrases
from boxcar.build.recipe_search import Tried, best_by_ap
from boxcar.build.samples import Samples
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import ModelError, flag
from boxcar.families.analysis import Analysis, analyse
from boxcar.families.family import Open
from boxcar.families.overrides import Overrides
from boxcar.families.photos.refining import anchors_text
from boxcar.families.second_stages.analysis import analyse_heads
from boxcar.families.second_stages.heads import Heads
from boxcar.families.second_stages.kind import HeadSettings
from boxcar.families.second_stages.read import Reader
from boxcar.families.usual_recipes import FOR_DETECTORS, suggestions

log = logging.getLogger(__name__)

_MIN_CONFIRMING_AP = 10  # an AP that confirms a reading
_RECIPE_KEYS = ("size", "resize", "channel_order", "mean", "std")


@dataclass(frozen=True)
class Examination:
    """A model's analysis and labels, after any search by AP, with the texts that describe them.

    `examine` makes it for both `boxcar build` and `boxcar inspect`. A build calls `refuse_a_guess`
    and logs `warn`, and `inspect` also prints its `evidence` and `assumptions`.
    """

    analysis: Analysis
    labels: Labels
    tried: list[Tried]
    """The recipes that were scored on annotations, the best first."""

    @property
    def is_confirmed(self) -> bool:
        by_ap = any(each.chosen and each.ap >= _MIN_CONFIRMING_AP for each in self.tried)
        return by_ap or self.analysis.verdict.consistency is not None

    @property
    def is_a_guess(self) -> bool:
        """Whether no convention, flag or photo says what pixels a detector takes."""
        overrides = self.analysis.family.export.overrides
        is_open = bool(self.analysis.assumed & {"mean", "channel order"})
        return is_open and overrides.verify and not (self.is_confirmed or overrides.sets_recipe)

    def refuse_a_guess(self) -> None:
        if self.is_a_guess:
            raise ModelError(
                "its family has no firm recipe, and no photo confirms a guess. Pass --sample with "
                "photos of its objects, or the recipe that it was trained with. The usual ones are:"
                + suggestions(FOR_DETECTORS, self.analysis.inputs)
            )

    def evidence(self) -> list[str]:
        family, consistency = self.analysis.family, self.analysis.verdict.consistency
        said = ["--family chose it"] if family.export.overrides.family else family.evidence()
        if consistency is None:
            return said
        said.append(f"{consistency:.0%} of its boxes recur in mirrored, shrunken photos")
        if (scatter := self.analysis.verdict.scatter) is not None:
            said.append(f"the rows that see one object agree to within {scatter:.1%} of its size")
        return said

    def assumptions(self) -> dict[Open, str]:
        analysis = self.analysis
        recipe, resize = analysis.recipe, analysis.resize
        values: dict[Open, str] = {
            "size": f"{resize.width}x{resize.height}",
            "resize": resize.mode,
            "channel order": recipe.channel_order.upper(),
            "mean": recipe.input_text(),
            "anchors": anchors_text(analysis.family),
        }
        return {what: value for what, value in values.items() if what in analysis.assumed}

    def table(self) -> list[str]:
        rows = [("input", "resize", "AP", "")] + [
            (each.input, each.resize, f"{each.ap:.1f}", "chosen" if each.chosen else "")
            for each in self.tried
        ]
        widest = max(len(row[0]) for row in rows)
        lines = [f"{a:{widest}}  {b:10}  {c:>5}  {d}".rstrip() for a, b, c, d in rows]
        return lines if self.tried else []

    def warn(self) -> None:
        verdict, overrides = self.analysis.verdict, self.analysis.family.export.overrides
        listed = "; ".join(f"the {what}, {value}" for what, value in self.assumptions().items())
        if isinstance(self.analysis.family, Heads):
            if listed:
                is_alone = self.analysis.family.kinds[0].settings.is_alone
                keys = ", ".join(map(flag, _RECIPE_KEYS) if is_alone else _RECIPE_KEYS)
                fix = f"pass {keys}" if is_alone else f"give its entry the keys {keys}"
                log.warning("It had to assume %s. If it was trained otherwise, %s.", listed, fix)
            if any(isinstance(k, Reader) and not k.is_tested for k in self.analysis.family.kinds):
                log.warning(
                    "It reads no drawn text, so its characters and its recipe are unchecked."
                )
            return
        if verdict.instead_of:
            log.warning(
                "The photos contradict %s. They confirm %s, so that is taken.",
                verdict.instead_of.describe(),
                verdict.reading.describe(),
            )
        if not overrides.verify:
            log.warning("With --no-verify, no photo has checked that its boxes are right.")
        elif not self.is_confirmed:
            log.warning(
                "No photo confirms that it is read correctly, so its boxes may be wrong. Pass "
                "--sample PATH with photos of its objects, and look at `boxcar inspect --draw`."
            )
        if self.is_a_guess:
            log.warning("A build refuses it without such photos, or --mean and --std.")
        if assumed := self.assumptions():
            fixes = [f"--{what}" for what in ("size", "anchors") if what in assumed]
            if len(fixes) < len(assumed):
                fixes.append("--sample DIR --annotations FILE to choose by AP")
            log.warning("It had to assume %s. If in doubt, pass %s.", listed, ", and ".join(fixes))


def examine(
    path: Path,
    model: ir.Model,
    settings: BuildSettings,
    overrides: Overrides,
    samples: Samples,
    heads: Sequence[HeadSettings] = (),
) -> Examination:
    """Analyses a second stage with these `heads`, or a detector if there are none."""
    if heads:
        analysis = analyse_heads(heads, path, model, overrides)
    else:
        if encoder := text_encoder_of(path, model):
            overrides = with_phrases(overrides, encoder, settings)
        analysis = analyse(path, model, overrides, list(samples.photos.values()))
    labels = labels_for(analysis.family, settings.labels)
    if samples.dataset is None:
        return Examination(analysis, labels, [])
    chosen, tried = best_by_ap(analysis, samples.dataset, labels)
    return Examination(chosen, labels, tried)
