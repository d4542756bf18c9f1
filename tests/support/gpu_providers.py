"""Importing this makes ONNX Runtime's CPU provider stand in for its GPU ones.

Sessions and batches are recorded as JSON lines in the file that PROVIDERS_RECORD names. With
PROVIDERS_FAULT=fp16, a session in FP16 swaps its channels. With `batch`, every row of a batch gets
the first image. With `cudnn`, the trial's convolution fails.
"""

import json
import os
import sys
import time

import onnxruntime

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))
RealSession = onnxruntime.InferenceSession


def record(**event):
    with open(os.environ["PROVIDERS_RECORD"], "a") as file:  # noqa: PTH123
        file.write(json.dumps(event | {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}) + "\n")


class GpuSession:
    def __init__(self, graph, options, providers):
        self.providers = dict(providers)
        if TENSORRT in self.providers and "tensorrt_libs" not in sys.modules:
            raise RuntimeError(
                "Failed with error: libnvinfer.so.10: cannot open shared object file"
            )
        self.session = RealSession(graph, options, providers=[CPU])
        self.half = graph.endswith("half.onnx")  # as in TensorRT 11, no flag makes it so
        if not graph.endswith("trial.onnx"):
            record(providers=self.providers, half=self.half, graph=graph)

    def get_providers(self):
        return [*self.providers, CPU]

    def get_outputs(self):
        return self.session.get_outputs()

    def disable_fallback(self):
        pass

    def run(self, names, feed):
        if "pixels" not in feed:
            if os.environ.get("PROVIDERS_FAULT") == "cudnn":
                raise RuntimeError(
                    "CUDNN failure 5003: CUDNN_STATUS_EXECUTION_FAILED_CUDART ; GPU=0"
                )
            return self.session.run(names, feed)
        pixels = feed["pixels"]
        record(batch=len(pixels), device=self.providers[CUDA]["device_id"])
        time.sleep(0.02)  # so that requests gather
        if self.half and os.environ.get("PROVIDERS_FAULT") == "fp16":
            pixels = pixels[..., ::-1].copy()
        if os.environ.get("PROVIDERS_FAULT") == "batch":
            pixels = pixels[:1].repeat(len(pixels), axis=0)
        return self.session.run(names, {"pixels": pixels})


def session(graph, options=None, providers=(CPU,), **_):
    if list(providers) == [CPU]:
        return RealSession(graph, options, providers=[CPU])
    return GpuSession(graph, options, providers)


onnxruntime.InferenceSession = session
onnxruntime.get_available_providers = lambda: [TENSORRT, CUDA, CPU]
onnxruntime.preload_dlls = lambda: None
