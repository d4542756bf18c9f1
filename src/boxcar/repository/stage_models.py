"""The Triton models of a pipeline's second stages and of a text encoder, in a repository."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from boxcar.backends.registry import backend_of
from boxcar.core.contract import CROPS_STEP, TEXT_KEY, TEXT_STEP, crops_name, stage_name, text_name
from boxcar.core.errors import ModelError
from boxcar.core.files import write_files
from boxcar.core.manifest import GRAPH_FILE, PLAN_FILE, Manifest
from boxcar.repository.step_code import step_files

STAGES_FOLDER = "then"  # in the ensemble's version folder, with KEY.onnx and any KEY.plan


def lay_out_stages(
    root: Path, manifest: Manifest, version: int, graphs: Mapping[str, Path], staging: Path
) -> None:
    """Writes a version's folder for each of those models. The caller writes the configs."""
    for key, model in manifest.then_models.items():
        if key not in graphs:
            raise ModelError(f"Version {version} lacks the graph of {key}. Build it again.")
        (fresh := staging / f"stage-{key}").mkdir()
        model.write(fresh)
        shutil.copyfile(graphs[key], fresh / GRAPH_FILE)
        if (plan := graphs[key].with_suffix(".plan")).exists():
            shutil.copyfile(plan, fresh / PLAN_FILE)
        if backend_of(model).runs_in_step:
            write_files(fresh, step_files("detector"))
        _move(fresh, root / stage_name(manifest.name, key) / str(version))
    if manifest.then:
        write_files(fresh := staging / CROPS_STEP, step_files(CROPS_STEP))
        manifest.write(fresh)
        _move(fresh, root / crops_name(manifest.name) / str(version))
    if manifest.text_encoder_sha256:
        if TEXT_KEY not in graphs:
            raise ModelError(f"Version {version} lacks its text encoder. Build it again.")
        write_files(fresh := staging / TEXT_STEP, step_files(TEXT_STEP))
        manifest.write(fresh)
        shutil.copyfile(graphs[TEXT_KEY], fresh / GRAPH_FILE)
        _move(fresh, root / text_name(manifest.name) / str(version))


def _move(fresh: Path, folder: Path) -> None:
    folder.parent.mkdir(exist_ok=True)
    if folder.exists():
        folder.rename(fresh.with_name(f"replaced-{fresh.name}"))
    fresh.rename(folder)


def remove_stages(root: Path, name: str, keep: Collection[Path]) -> None:
    """Deletes a detector's stages, except the version folders in `keep`, relative to `root`."""
    for model in root.glob(stage_name(name, "*")):
        if not any(each.parent.name == model.name for each in keep):
            shutil.rmtree(model)
        for folder in model.glob("[0-9]*") if model.exists() else ():
            if folder.relative_to(root) not in keep:
                shutil.rmtree(folder)
