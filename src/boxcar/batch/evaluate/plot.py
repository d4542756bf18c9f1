"""Precision against recall."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from boxcar.batch.evaluate.run import Evaluation
from boxcar.core.files import replacing


def plot(evaluations: Sequence[Evaluation], path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (index, iou, name) in zip(panels, ((0, 0.5, "AP50"), (5, 0.75, "AP75")), strict=True):
        for number, evaluation in enumerate(evaluations):
            by_class = evaluation.scores.precision[index]
            recall = np.linspace(0, 1, len(by_class))
            if len(evaluations) == 1:
                axes.plot(recall, by_class, color="grey", alpha=0.15, linewidth=0.8)
            label = f"{evaluation.model}: {name} {evaluation.scores.overall[name]}"
            axes.plot(recall, by_class.mean(axis=1), color=f"C{number}", linewidth=2.5, label=label)
        axes.set(
            title=f"IoU {iou}, mean of the classes", xlabel="recall", xlim=(0, 1), ylim=(0, 1.02)
        )
        axes.legend(loc="lower left")
    panels[0].set_ylabel("precision")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)
