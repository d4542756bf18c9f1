"""The folder that one run of Triton is pointed at: configs, and links to the copies."""

from __future__ import annotations

import copy
import shutil
from pathlib import Path

from boxcar.core.contract import BUILD_ID, PRECISION, RUNS_ON
from boxcar.core.files import write_atomically
from boxcar.repository.configs import (
    CONFIG_FILE,
    Config,
    behind_ingress,
    config_text,
    for_versions,
)
from boxcar.server.copies import Copy, Release


class Mirror:
    """Triton's `--model-repository` for one run.

    Each model has a config, and a link to a private copy for each version. `Loader` changes it
    before it asks Triton to load. During a switch, the steps link to two versions at once.
    """

    def __init__(self, folder: Path, is_direct: bool = False) -> None:
        """`is_direct` says that no ingress stands in front of Triton."""
        self._is_direct = is_direct
        self.root = folder / "models"
        self.root.mkdir(parents=True)

    def write(self, served: Copy) -> list[str]:
        """Adds a copy to the folder. Returns its models, in an order in which they load."""
        if isinstance(served, Release):
            return [*self.write_steps(served), self.write_ensemble(served)]
        self.remove(served.name)
        (self.root / served.name).symlink_to(served.folder)
        return [served.name]

    def write_steps(self, *releases: Release) -> list[str]:
        """Makes the steps hold exactly these versions, under the last one's configs."""
        for config in self._configs_of(releases[-1])[:-1]:
            self._write(config, {each.step_version: each.folder / config.name for each in releases})
        return releases[-1].models

    def write_detector(self, release: Release, model: str) -> None:
        """Adds only one model of a release that runs a graph, with one instance, for a check."""
        config = next(each for each in self._configs_of(release) if each.name == model)
        del config.instance_group[1:]
        for group in config.instance_group:
            group.count = 1
        self._write(config, {release.step_version: release.folder / config.name})

    def write_ensemble(self, release: Release, name: str | None = None) -> str:
        config = copy.deepcopy(release.configs[-1])
        config.name = name or release.name
        config.parameters[BUILD_ID].string_value = release.build_id
        config.parameters[PRECISION].string_value = release.manifest.precision
        config.parameters[RUNS_ON].string_value = release.runs_on
        for step in config.ensemble_scheduling.step:
            step.model_version = release.step_version
        self._write(config, {release.version: release.folder / release.name})
        return str(config.name)

    def mark_changed(self, model: str) -> None:
        """Touches a model's code, because Triton reloads a model only if its files are newer."""
        for entry in (self.root / model).glob("*/*.py"):
            entry.touch()

    def remove(self, model: str) -> None:
        if (self.root / model).is_symlink():
            (self.root / model).unlink()
        shutil.rmtree(self.root / model, ignore_errors=True)

    def _configs_of(self, release: Release) -> list[Config]:
        configs = list(release.configs)
        return copy.deepcopy(configs) if self._is_direct else behind_ingress(configs)

    def _write(self, config: Config, versions: dict[int, Path]) -> None:
        model = self.root / config.name
        model.mkdir(exist_ok=True)
        for link in model.glob("[0-9]*"):
            if link.readlink() != versions.get(int(link.name)):
                link.unlink()
        for version, folder in versions.items():
            if not (model / str(version)).is_symlink():
                (model / str(version)).symlink_to(folder)
        text = config_text(for_versions(config, list(versions)))
        write_atomically(model / CONFIG_FILE, text, durable=False)
