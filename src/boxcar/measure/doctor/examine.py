"""The report: the machine, each backend, and a trial of a model on each available backend."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar.backends.backend import Backend, GpuBackend
from boxcar.backends.gpus.survey import Survey, survey
from boxcar.backends.registry import BACKENDS
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import BoxcarError, needs_extra
from boxcar.core.files import sha256_of
from boxcar.core.passwords import masked
from boxcar.measure.doctor.facts import Facts

if TYPE_CHECKING:
    from boxcar.measure.doctor.trial import Trial

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)
_MIN_SECRET_LENGTH = 6  # a shorter value, such as 1 or true, is a switch
_IDENTIFIERS = {
    r"hostname=\S+": "hostname=***",
    r"\b(GPU|MIG)-[0-9a-f][0-9a-f-]*": r"\1-***",
}


@dataclass
class Finding:
    """One backend's entry in the report."""

    backend: str
    device: str
    available: bool
    detail: str
    """Why it is not available, or else what it runs on."""
    trial: Trial | None = None
    failure: str | None = None


def examine(model: str | None, settings: BuildSettings) -> dict[str, Any]:
    """Makes the report, as plain values that are safe to publish."""
    path = _resolved(model, settings) if model else None
    found = survey()
    facts = Facts.gather(found)
    findings = {backend: _availability(backend, facts, found) for backend in BACKENDS}
    described = _try_model(path, settings, findings) if path else None
    report = {
        "format_version": FORMAT_VERSION,
        **asdict(facts),
        "warnings": facts.warnings(),
        "model": described,
        "backends": [asdict(finding) for finding in findings.values()],
    }
    public: dict[str, Any] = without_secrets(report, [path.parent] if path else [])
    return public


def _resolved(model: str, settings: BuildSettings) -> Path:
    with needs_extra("server"):
        from boxcar.build.sources import resolve_model
    return resolve_model(model, settings.exporter_python).absolute()


def _availability(backend: Backend, facts: Facts, found: Survey) -> Finding:
    reasons = [backend.missing()]
    if backend.device == "gpu" and not found.gpus:
        reasons.insert(0, "The GPU is too old." if found.too_old else "There is no GPU.")
    if facts.triton.problem:
        reasons.insert(0, "There is no working Triton.")
    detail = " ".join(filter(None, reasons))
    available = not detail
    if available and isinstance(backend, GpuBackend):
        from boxcar.server.gpu import pick_gpus

        try:
            detail = backend.libraries(pick_gpus(found, None)[0])
        except BoxcarError as error:
            available, detail = False, str(error)
    return Finding(backend.label, backend.device, available, detail)


def _try_model(
    path: Path, settings: BuildSettings, findings: Mapping[Backend, Finding]
) -> dict[str, Any]:
    described = {"file": path.name, "bytes": path.stat().st_size, "sha256": sha256_of(path)[:12]}
    try:
        with needs_extra("server"):
            from boxcar.measure.doctor.trial import Trials
        trials = Trials(path, settings)
    except BoxcarError as error:
        return described | {"family": None, "problem": str(error)}
    for backend, finding in findings.items():
        if finding.available:
            log.info("Trying %s on the %s.", backend.label, backend.device.upper())
            try:
                finding.trial = trials.run(backend)
            except BoxcarError as error:
                finding.failure = str(error)
    return described | {"family": trials.family, "problem": None}


def is_healthy(report: Mapping[str, Any], device: str | None = None) -> bool:
    """Whether a backend is available and no trial failed, on `device` if one is given."""
    backends = [each for each in report["backends"] if device in (None, each["device"])]
    unreadable = report["model"] and report["model"]["problem"]
    failed = unreadable or any(each["failure"] for each in backends)
    return any(each["available"] for each in backends) and not failed


def without_secrets(report: Any, folders: Iterable[Path]) -> Any:
    """Removes secrets, host names, GPU ids, the home folder and these folders from a report."""
    hidden = {
        value: "***"
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _MIN_SECRET_LENGTH
    }
    hidden |= {f"{folder}/": "" for folder in folders if folder.name}
    if (home := Path.home()).name:
        hidden[f"{home}/"] = "~/"

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        if isinstance(value, str):
            value = masked(value)
            for text in sorted(hidden, key=len, reverse=True):
                value = value.replace(text, hidden[text])
            for pattern, replacement in _IDENTIFIERS.items():
                value = re.sub(pattern, replacement, value)
        return value

    return clean(report)
