import pytest

from boxcar.cli.history import _settings


@pytest.mark.parametrize(
    ("source", "flags", "text"),
    [
        ("/models/yolo.onnx", {}, "the defaults"),
        ("/models/yolo.onnx", {"max_batch": "4"}, "--max-batch 4"),
        ("/models/plates.yaml", {}, "those of its file"),
        ("/models/plates.yaml", {"max_batch": "4"}, "those of its file, and --max-batch 4"),
    ],
)
def test_a_pipeline_is_not_said_to_have_the_defaults(source, flags, text):
    assert _settings({"source": source, "settings": flags}) == text
