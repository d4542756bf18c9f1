"""From a build's settings to its device, and the backends that may run it there."""

from boxcar.backends.backend import Backend
from boxcar.backends.gpus.survey import visible_gpus
from boxcar.backends.native_triton import native_triton
from boxcar.backends.registry import BACKENDS
from boxcar.build.settings import BuildSettings
from boxcar.core.errors import SettingError, UsageError, about_setting
from boxcar.core.manifest import Device


def devices_asked_for(settings: BuildSettings) -> dict[str, Device]:
    """Each flag that was given and that only one device supports, with that device."""
    supported_by = {
        f"--device {settings.device}": [b for b in BACKENDS if b.device == settings.device],
        f"--backend {settings.backend}": [b for b in BACKENDS if b.name == settings.backend],
        f"--precision {settings.precision}": [
            b for b in BACKENDS if settings.precision in b.precisions
        ],
        "--trt-accelerator": [
            b for b in BACKENDS if b.trt_accelerator and settings.trt_accelerator
        ],
    }
    return {
        flag: backends[0].device
        for flag, backends in supported_by.items()
        if len({backend.device for backend in backends}) == 1
    }


@about_setting("device")
def choose_device(settings: BuildSettings) -> Device:
    accelerated = [backend.name for backend in BACKENDS if backend.trt_accelerator]
    if settings.trt_accelerator and settings.backend not in accelerated:
        message = f"--trt-accelerator goes with --backend {' or '.join(accelerated)}."
        raise SettingError(message, "trt_accelerator")
    asked = devices_asked_for(settings)
    if len(set(asked.values())) > 1:
        raise UsageError(f"{' and '.join(asked)} ask for different devices. Leave one out.")
    if asked:
        return next(iter(asked.values()))
    if not visible_gpus():
        return "cpu"
    on_gpu = backends_allowed(settings, "gpu")
    return "gpu" if any(_can_serve(backend, settings) for backend in on_gpu) else "cpu"


def backends_allowed(settings: BuildSettings, device: Device) -> list[Backend]:
    """The backends that the settings allow on this device, the default first."""
    allowed = [
        backend
        for backend in BACKENDS
        if backend.device == device
        and backend.trt_accelerator == settings.trt_accelerator
        and settings.backend in (None, backend.name)
    ]
    if device == "gpu" and native_triton() is None:
        # If none can serve here, the order stands, and the build is for NVIDIA's container.
        allowed.sort(key=lambda backend: not _can_serve(backend, settings))
    return allowed


def _can_serve(backend: Backend, settings: BuildSettings) -> bool:
    return settings.precision in (None, *backend.precisions) and backend.missing() is None
