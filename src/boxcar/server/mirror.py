"""The folder that Triton is pointed at: links to a repository's versions, with configs of its own.

So a repository can be read-only, or be rebuilt, under a running server.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from boxcar.core.files import write_atomically
from boxcar.repository.configs import CONFIG_FILE, config_text, pin_versions, read_config
from boxcar.repository.store import Repository, models_of


class Mirror:
    def __init__(self, repository: Repository, root: Path) -> None:
        self._repository = repository
        self.root = root
        root.mkdir()

    def add_others(self, detectors: Sequence[str]) -> list[str]:
        """Links every model that is not part of a detector, and returns their names."""
        ours = {model for name in detectors for model in models_of(name)}
        others = [
            folder
            for folder in sorted(self._repository.root.glob("[!.]*"))
            if folder.name not in ours and any(folder.glob("[0-9]*"))
        ]
        for folder in others:
            (self.root / folder.name).symlink_to(folder)
        return [folder.name for folder in others]

    def add_detector(self, name: str, version: int, extra_files: Mapping[str, Path]) -> None:
        """`extra_files` go into the detector step's version folder."""
        for model in models_of(name):
            source = self._repository.root / model
            folder = self.root / model / str(version)
            folder.mkdir(parents=True, exist_ok=True)
            files = {path.name: path for path in (source / str(version)).glob("*")}
            if model.endswith("_detector"):
                files |= extra_files
            for file_name, path in files.items():
                (folder / file_name).symlink_to(path)
            config = read_config(source)
            pin_versions(config, [version])
            write_atomically(folder.parent / CONFIG_FILE, config_text(config))
