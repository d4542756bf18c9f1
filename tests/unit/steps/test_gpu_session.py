"""The options that the GPU step gives to ONNX Runtime."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from boxcar.steps.runtimes import onnxruntime_gpu
from boxcar.steps.runtimes.onnxruntime_gpu import CUDA, gpu_session


@pytest.mark.parametrize("provider", [CUDA, onnxruntime_gpu.TENSORRT])
def test_the_cuda_provider_is_told_not_to_use_tf32(provider, monkeypatch):
    onnxruntime = Mock()
    onnxruntime.get_available_providers.return_value = [provider]
    onnxruntime.InferenceSession.return_value.get_providers.return_value = [provider]
    monkeypatch.setattr(onnxruntime_gpu, "import_onnxruntime", lambda: onnxruntime)
    monkeypatch.setattr(onnxruntime_gpu, "importlib", Mock())

    gpu_session(Path("model.onnx"), provider, {})

    providers = dict(onnxruntime.InferenceSession.call_args.kwargs["providers"])
    assert providers[CUDA]["use_tf32"] == "0"
