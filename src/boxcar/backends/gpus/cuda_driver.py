"""Prints the devices that the CUDA driver lists, in its own order, as JSON.

It runs as a script, because a process reads `CUDA_VISIBLE_DEVICES` only once and then holds the
driver open. The reason for a failure goes to stderr.
"""

import ctypes
import json
import sys
import uuid

_MAJOR, _MINOR = 75, 76  # CUDA's numbers for the attributes that give the compute capability


def main() -> None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.exit("there is no CUDA driver")

    def call(function: str, *arguments: object) -> None:
        if status := getattr(cuda, function)(*arguments):
            name = ctypes.c_char_p()
            cuda.cuGetErrorName(status, ctypes.byref(name))
            sys.exit(f"CUDA does not start ({(name.value or b'unknown error').decode()})")

    count, version, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    call("cuInit", 0)
    call("cuDriverGetVersion", ctypes.byref(version))
    call("cuDeviceGetCount", ctypes.byref(count))
    devices = []
    for number in range(count.value):
        name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        total = ctypes.c_size_t()
        call("cuDeviceGet", ctypes.byref(device), number)
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceGetUuid", identity, device)
        call("cuDeviceTotalMem_v2", ctypes.byref(total), device)
        major, minor = ctypes.c_int(), ctypes.c_int()
        call("cuDeviceGetAttribute", ctypes.byref(major), _MAJOR, device)
        call("cuDeviceGetAttribute", ctypes.byref(minor), _MINOR, device)
        devices.append(
            {
                "number": number,
                "uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}",
                "name": name.value.decode(),
                "driver": f"for CUDA {version.value // 1000}.{version.value % 1000 // 10}",
                "total_mib": total.value // 2**20,
                "capability": f"{major.value}.{minor.value}",
            }
        )
    print(json.dumps(devices))


if __name__ == "__main__":
    main()
