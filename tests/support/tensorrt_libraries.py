"""NVIDIA's TensorRT bindings over empty libraries. They show their API, and can build nothing."""

import re
import subprocess
import sys


def write_empty_libraries(program, version, bindings, libraries):
    """Installs the bindings into one folder, and what they need to be imported into another."""
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps"]
    install += ["--python", sys.executable, "--target", bindings]
    subprocess.run([*install, f"tensorrt-cu13-bindings=={version}"], check=True)
    (module,) = bindings.glob("tensorrt_bindings/tensorrt*.so")
    listed = subprocess.check_output([program("nm"), "-Du", module], text=True)
    wanted = re.findall(
        r" U (\w*(?:Infer|infer|Onnx|onnx|Plugin|getLogger|getBuilder)\w*)$", listed, re.M
    )
    libraries.mkdir(exist_ok=True)
    source = libraries / "empty.c"
    source.write_text("".join(f"long {name}(void) {{ return 0; }}\n" for name in wanted))
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        target = libraries / f"lib{library}.so.{version[:2]}"
        subprocess.run([program("gcc"), "-shared", "-fPIC", "-o", target, source], check=True)
