"""The server's private copies of what it serves.

With them, a repository can be read-only, or be rebuilt, overwritten or moved, under a running
server. A detector's copy has the version's graph and manifest, with this boxcar's step code and
configs.
"""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import BinaryIO

from boxcar.backends.backend import GpuBackend
from boxcar.backends.engines.engine import Engine
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.registry import backend_of
from boxcar.core.contract import (
    BLANK,
    CROPS_STEP,
    STAGED_SUFFIX,
    STEPS,
    TEXT_KEY,
    TEXT_STEP,
    crops_name,
    step_name,
    text_name,
)
from boxcar.core.errors import ModelError, ServerError
from boxcar.core.files import sha256_of, write_files
from boxcar.core.manifest import GRAPH_FILE, PRECISIONS, Manifest
from boxcar.repository import configs, step_code
from boxcar.repository.configs import Config
from boxcar.repository.reader import RepositoryReader, models_of

_SPARE_VERSIONS_FROM = 1_000_000
_MAX_BYTES_IN_MEMORY = 2**16
_HASHED_FIELDS = 12


@dataclass(frozen=True)
class Release:
    """The server's private copy of one version of a detector, with the configs to load it by."""

    manifest: Manifest
    version: int
    configs: list[Config]
    """The three steps', those of a pipeline's other models, and then the ensemble's."""
    folder: Path
    step_version: int
    """The number under which Triton knows its steps. Clients see `version`."""
    runs_on: str = ""
    """The library and the device that run it, once they are known."""

    @property
    def name(self) -> str:
        """The name that clients call."""
        return self.manifest.name

    @property
    def models(self) -> list[str]:
        return [config.name for config in self.configs[:-1]]

    @property
    def detector(self) -> str:
        """The name of the model that runs the first detector."""
        return step_name(self.name, "detector")

    def graph_of(self, model: str) -> Path:
        return self.folder / model / GRAPH_FILE

    @property
    def build_id(self) -> str:
        """A hash that differs between builds whose graphs give different answers."""
        first, stages = self.manifest, self.manifest.then_models.values()
        deciding: tuple[object, ...] = (first.graph_sha256, first.resize, first.precision)
        more = [  # journals store this hash, so it leaves out the newer fields of `Resize`
            (s.graph_sha256, astuple(s.resize)[:_HASHED_FIELDS], s.precision, s.defaults, s.labels)
            for s in stages
        ]
        if first.whole_image:
            deciding += (first.whole_image, astuple(first.resize))
        text = filter(None, [first.text_encoder_sha256])
        return hashlib.sha256(repr((*deciding, *more, *text)).encode()).hexdigest()[:16]

    def running(self, model: str, engines: Mapping[Gpu, Engine]) -> Release:
        """This release, configured to run one of its models with these engines.

        An engine's precision may differ from the one that the build asked for.
        """
        built, own = self.manifest.graphs()[model], deepcopy(self.configs)
        backend = backend_of(built)
        assert isinstance(backend, GpuBackend)
        backend.configure(own[self.models.index(model)], self.graph_of(model), built, engines)
        if model != self.detector:
            return replace(self, configs=own)
        in_all = replace(built.batching, instances=built.batching.instances * len(engines))
        precision = max((engine.precision for engine in engines.values()), key=PRECISIONS.index)
        manifest = replace(built, batching=in_all, precision=precision)
        own[-1] = configs.detector_configs(manifest, self.version)[-1]
        counts = Counter(f"{engine.library} on {gpu.name}" for gpu, engine in engines.items())
        runs_on = " and ".join(f"{text} (x{n})" if n > 1 else text for text, n in counts.items())
        return replace(self, manifest=manifest, configs=own, runs_on=runs_on)

    def renumbered_beside(self, other: Release) -> Release:
        """This release, with another step version if the other release has the same one.

        That happens when one repository is copied over another.
        """
        if other.step_version != self.step_version:
            return self
        return replace(self, step_version=_SPARE_VERSIONS_FROM + self.version)


@dataclass(frozen=True)
class PlainModel:
    """A user's own model, or a blank one. Triton gets its folder as it is."""

    name: str
    folder: Path
    calls: tuple[str, ...] = ()
    """If it is an ensemble, the models of its steps."""

    @property
    def models(self) -> list[str]:
        return [self.name]


Copy = Release | PlainModel


class Copies:
    """Makes the private copies, in a scratch folder that also holds the steps' shared library.

    It reads the step code once, at the start, so that an upgrade of boxcar does not change a
    running server. `restore` writes the library again if it was deleted.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch, self._library = scratch, scratch / "library"
        self._own_files = {
            step: step_code.own_files(step) for step in (*STEPS, CROPS_STEP, TEXT_STEP, BLANK)
        }
        self._library_files = step_code.library_files()
        self._library_paths = [str(self._library / path) for path in self._library_files]
        self.restore()

    def is_whole(self) -> bool:
        return all(map(os.path.exists, self._library_paths))

    def restore(self) -> None:
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        if self.scratch.lstat().st_uid != os.geteuid():
            raise ServerError(f"{self.scratch} was deleted, and another user has taken its name.")
        if not self.is_whole():
            write_files(self._library, self._library_files)
            _keep_out_bytecode(self._library)

    def detector(
        self, repository: RepositoryReader, name: str, version: int, staged: bool = False
    ) -> Release:
        """Copies one version. A staged one becomes a detector of its own, with its own queue."""
        built = repository.manifest(name, version)
        served = name + STAGED_SUFFIX if staged else name
        if built.name != name:
            raise ModelError(f"{repository.root / name} was renamed. Build it with --name {name}.")
        manifest, sources = replace(built, name=served), repository.stage_graphs(name, version)
        graphs = [repository.graph(name, version), *(sources.get(key) for key in built.then_models)]
        with self._new_folder(repository.root / name) as folder:
            for model in models_of(served):
                (folder / model).mkdir()
            for step in step_code.python_steps(manifest):
                self._write_step(folder / step_name(served, step), step, manifest)
            for (model, own), source in zip(manifest.graphs().items(), graphs, strict=True):
                _copy_graph(source, folder / model, own.graph_sha256)
                if own is not manifest and backend_of(own).runs_in_step:
                    self._write_step(folder / model, "detector", own)
            if manifest.then:
                (folder / crops_name(served)).mkdir()
                self._write_step(folder / crops_name(served), CROPS_STEP, manifest)
            if manifest.text_encoder_sha256:
                text = folder / text_name(served)
                _copy_graph(sources.get(TEXT_KEY), text, manifest.text_encoder_sha256)
                self._write_step(text, TEXT_STEP, manifest)
        return Release(
            manifest, version, configs.detector_configs(manifest, version), folder, version
        )

    def own(self, repository: RepositoryReader, name: str) -> PlainModel:
        with self._new_folder(source := repository.root / name) as folder:
            # Real copies with new times, because Triton reloads only what is newer.
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, folder, False, ignored, shutil.copy, dirs_exist_ok=True)
        steps = []
        with suppress(ModelError):  # Triton may do without a config, or will say what is wrong
            steps = configs.read_config(folder).ensemble_scheduling.step
        return PlainModel(name, folder, tuple(step.model_name for step in steps))

    def blank(self, name: str) -> PlainModel:
        config = configs.blank_config() if name == BLANK else configs.blank_ensemble_config()
        with self._new_folder(Path(name)) as folder:
            (folder / "1").mkdir()
            (folder / configs.CONFIG_FILE).write_text(configs.config_text(config))
            if name == BLANK:
                write_files(folder / "1", self._own_files[BLANK])
        return PlainModel(name, folder, () if name == BLANK else (BLANK,))

    def _write_step(self, folder: Path, step: str, manifest: Manifest) -> None:
        manifest.write(folder)
        write_files(folder, self._own_files[step])
        (folder / step_code.LIBRARY_FOLDER).symlink_to(self._library / step_code.LIBRARY_FOLDER)

    @contextmanager
    def _new_folder(self, source: Path) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(prefix="copy-", dir=self.scratch))
        try:
            try:
                yield folder
            except OSError as error:
                # copytree gathers each file's failure as its source, its target and the reason.
                reason = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
                raise ModelError(f"Cannot copy {source} to {folder} ({reason}).") from error
            finally:
                _keep_out_bytecode(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise


class Backup:
    """A folder that can be written again after it was deleted, as cleaners of /tmp do.

    Large files are held open, which keeps their contents without another copy.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contents: dict[Path, Path | bytes | BinaryIO | None] = {}
        """A link's target, a file's content, or None for a folder."""
        self._modes: dict[Path, int] = {}
        for path in (folder, *sorted(folder.rglob("*"))):
            self._modes[path] = (status := path.lstat()).st_mode
            if path.is_symlink() or path.is_dir():
                self._contents[path] = path.readlink() if path.is_symlink() else None
            else:
                is_small = status.st_size <= _MAX_BYTES_IN_MEMORY
                self._contents[path] = path.read_bytes() if is_small else path.open("rb")

    def is_whole(self) -> bool:
        return all(map(os.path.lexists, self._contents))

    def restore(self) -> None:
        for path, content in self._contents.items():
            if os.path.lexists(path):
                continue
            if content is None:
                path.mkdir(mode=0o700)
            elif isinstance(content, Path):
                path.symlink_to(content)
            else:
                source = io.BytesIO(content) if isinstance(content, bytes) else content
                source.seek(0)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                path.chmod(self._modes[path])

    def delete(self) -> None:
        for content in self._contents.values():
            if isinstance(content, io.IOBase):
                content.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _copy_graph(source: Path | None, folder: Path, sha256: str) -> None:
    folder.mkdir(exist_ok=True)
    if source is None or sha256_of(shutil.copyfile(source, folder / GRAPH_FILE)) != sha256:
        raise ModelError(
            f"{source or folder.name} and the files around it are damaged, or are not all from one "
            "build. Finish copying them, or run `boxcar build` again."
        )


def _keep_out_bytecode(folder: Path) -> None:
    """Puts a file named `__pycache__` beside Python code, so that no bytecode can be written.

    A step writes it whatever its environment says. Triton would see a change, and load the model
    once more at the next chance.
    """
    for directory, _, files in os.walk(folder):
        Path(directory).chmod(0o700)  # the repository's may be read-only
        if any(file.endswith(".py") for file in files):
            Path(directory, "__pycache__").touch()
