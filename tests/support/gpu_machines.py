"""Stand-ins for NVIDIA's `nvidia-smi` and `libcuda`, with the output of three kinds of machine."""

import os
import shutil
import subprocess
import sysconfig
import venv
from typing import NamedTuple

from boxcar.backends.gpus.gpu import Gpu

from tests.support.project import ROOT

T4, L4, A100 = (f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "abc")
SMALL_SLICE, LARGE_SLICE = (f"MIG-{digit * 8}-0000-5000-8000-000000000000" for digit in "12")
ANY_GPU = Gpu(0, T4, "Tesla T4", "570.86.15")


class Machine(NamedTuple):
    table: str
    listing: str


PLAIN = Machine(
    f"0, {T4}, Tesla T4, 570.86.15, 900, 15360, 41\n"
    f"1, {L4}, NVIDIA L4, 570.86.15, 22000, 23034, 35\n",
    f"GPU 0: Tesla T4 (UUID: {T4})\nGPU 1: NVIDIA L4 (UUID: {L4})\n",
)
MIG = Machine(
    f"0, {A100}, NVIDIA A100-SXM4-40GB, 550.54.15, [Insufficient Permissions], "
    "[Insufficient Permissions], 33\n",
    f"GPU 0: NVIDIA A100-SXM4-40GB (UUID: {A100})\n"
    f"  MIG 1g.5gb      Device  0: (UUID: {SMALL_SLICE})\n"
    f"  MIG 3g.20gb     Device  1: (UUID: {LARGE_SLICE})\n",
)
JETSON = Machine("0, [N/A], Orin (nvgpu), [N/A], [N/A], [N/A], [N/A]\n", "GPU 0: Orin (nvgpu)\n")

_NVIDIA_SMI = """#!/bin/sh
case $1 in
-L) cat "$0.listing" ;;
--query-gpu=driver_version) cut -d, -f4 "$0.table" ;;
*) cat "$0.table" ;;
esac
"""
_LIBCUDA = """
#include <string.h>
int cuInit(unsigned flags) { return STATUS; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, NAME, length); return 0; }
int cuDeviceGetUuid(char *id, int device) { memset(id, 0, 16); memset(id, UUID, 4); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 8UL << 30; return 0; }
"""


def nvidia_smi(folder, machine=None, script=_NVIDIA_SMI):
    """Returns the variables that put it first on the path."""
    (folder / "bin").mkdir(exist_ok=True)
    program = folder / "bin/nvidia-smi"
    program.write_text(script)
    program.chmod(0o755)
    for part, text in machine._asdict().items() if machine else ():
        program.with_suffix(f".{part}").write_text(text)
    return {"PATH": f"{program.parent}:{os.environ['PATH']}"}


def libcuda(folder, gcc, name="Orin", uuid_byte=0xDD, status=0):
    """A driver that offers one device. Returns the variables that make it found."""
    (folder / "cuda.c").write_text(_LIBCUDA)
    values = [f'-DNAME="{name}"', f"-DUUID={uuid_byte}", f"-DSTATUS={status}"]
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
