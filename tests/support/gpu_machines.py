"""Stand-ins for NVIDIA's `libnvidia-ml` and `libcuda`, as on three kinds of machine."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv
from typing import NamedTuple

from boxcar.backends.gpus.gpu import Gpu

from tests.support.project import ROOT, missing

T4, L4, A100, V100 = (f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "abce")
SMALL_SLICE, LARGE_SLICE = (f"MIG-{digit * 8}-0000-5000-8000-000000000000" for digit in "12")
ANY_GPU = Gpu(0, T4, "Tesla T4", "570.86.15")


class Device(NamedTuple):
    """None is a figure that NVML does not give."""

    name: str
    uuid: str | None
    free_mib: int | None = None
    total_mib: int | None = None
    capability: int | None = None
    """Such as 89 for 8.9."""
    is_slice: bool = False


class Machine(NamedTuple):
    driver: str | None
    devices: list[Device]
    """Its GPUs, and then the slices of the first."""
    status: int = 0
    """What starting NVML returns."""


PLAIN = Machine(
    "570.86.15", [Device("Tesla T4", T4, 900, 15360, 75), Device("NVIDIA L4", L4, 22000, 23034, 89)]
)
MIG = Machine(
    "550.54.15",
    [
        Device("NVIDIA A100-SXM4-40GB", A100),
        Device("NVIDIA A100-SXM4-40GB MIG 1g.5gb", SMALL_SLICE, 4851, 4864, is_slice=True),
        Device("NVIDIA A100-SXM4-40GB MIG 3g.20gb", LARGE_SLICE, 19930, 19968, is_slice=True),
    ],
)
OLD = Machine("535.183.01", [Device("Tesla V100", V100, 16000, 16384, 70), PLAIN.devices[0]])
JETSON = Machine(None, [Device("Orin (nvgpu)", None)])
MISMATCHED = PLAIN._replace(status=18)

_LIBNVML = """
#include <string.h>
enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };
typedef struct { const char *name, *uuid; long free, total, capability; } Device;
static Device devices[] = {DEVICES};
static int text(char *to, const char *from) { return from ? !strcpy(to, from) : NOT_SUPPORTED; }
int nvmlInitWithFlags(int flags) { return STATUS; }
int nvmlSystemGetDriverVersion(char *to, int size) { return text(to, DRIVER); }
int nvmlDeviceGetCount_v2(int *count) { *count = BOARDS; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int at, Device **device) { *device = devices + at; return 0; }
int nvmlDeviceGetName(Device *device, char *to, int size) { return text(to, device->name); }
int nvmlDeviceGetUUID(Device *device, char *to, int size) { return text(to, device->uuid); }
int nvmlDeviceGetTemperature(Device *device, int sensor, int *celsius) {
  *celsius = 41;
  return device->uuid ? 0 : NOT_SUPPORTED;
}
int nvmlDeviceGetMemoryInfo(Device *device, long *memory) {
  memory[0] = device->total << 20, memory[1] = device->free << 20;
  return device->total ? 0 : NOT_SUPPORTED;
}
int nvmlDeviceGetCudaComputeCapability(Device *device, int *major, int *minor) {
  *major = device->capability / 10, *minor = device->capability % 10;
  return device->capability ? 0 : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Device *device, int *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, int at, Device **slice) {
  *slice = devices + BOARDS + at;
  return BOARDS + at < sizeof devices / sizeof *devices ? 0 : NOT_FOUND;
}
"""
_LIBCUDA = """
#include <string.h>
int cuInit(unsigned flags) { return STATUS; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, NAME, length); return 0; }
int cuDeviceGetUuid(char *id, int device) { memset(id, 0, 16); memset(id, UUID, 4); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  *value = which == 75 ? 8 : 7;
  return 0;
}
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 8UL << 30; return 0; }
"""


def libnvml(folder, machine):
    """Returns the variables that make it found."""

    def literal(value):
        return json.dumps(value or 0)

    (folder / "nvml.c").write_text(_LIBNVML)
    devices = ",".join(f"{{{','.join(map(literal, each[:5]))}}}" for each in machine.devices)
    boards = sum(not each.is_slice for each in machine.devices)
    values = [f"-DDEVICES={devices}", f"-DBOARDS={boards}", f"-DSTATUS={machine.status}"]
    gcc = shutil.which("gcc") or missing("needs the program gcc")
    command = [gcc, "-shared", "-fPIC", *values, f"-DDRIVER={literal(machine.driver)}"]
    subprocess.run([*command, "-o", "libnvidia-ml.so.1", "nvml.c"], cwd=folder, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def libcuda(folder, gcc, name="Orin", uuid_byte=0xDD, status=0, version=11040):
    """A driver that lists one device. Returns the variables that make it found."""
    (folder / "cuda.c").write_text(_LIBCUDA)
    values = [f'-DNAME="{name}"', f"-DUUID={uuid_byte}", f"-DSTATUS={status}"]
    values.append(f"-DVERSION={version}")
    command = [gcc, "-shared", "-fPIC", *values, "-o", "libcuda.so.1", "cuda.c"]
    subprocess.run(command, cwd=folder, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def environment_of(*additions):
    """For a child process, with no GPU hidden."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CUDA_")}
    for addition in additions:
        environment |= addition
    return environment


def gpu_providers(folder, gcc=None):
    """A Python with this one's packages, whose every process imports gpu_providers.py first.

    It is a virtual environment, as Triton's steps ignore PYTHONPATH. With a compiler, TensorRT's
    provider starts too. Returns the interpreter, and the variables for it.
    """
    venv.create(folder / "venv", symlinks=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    shutil.copy(ROOT / "tests/support/gpu_providers.py", packages)
    ours = sysconfig.get_path("purelib")
    (packages / "gpu.pth").write_text(
        f"import site; site.addsitedir({ours!r}); import gpu_providers"
    )
    if gcc:
        (folder / "infer.c").write_text("int getInferLibVersion(void) { return 101203; }")
        command = [gcc, "-shared", "-fPIC", "-o", "libnvinfer.so.10", "infer.c"]
        subprocess.run(command, cwd=folder, check=True)
        loader = f"import ctypes\nctypes.CDLL({str(folder / 'libnvinfer.so.10')!r})\n"
        (packages / "tensorrt_libs.py").write_text(loader)
    return folder / "venv/bin/python", {"PROVIDERS_RECORD": str(folder / "record.jsonl")}
