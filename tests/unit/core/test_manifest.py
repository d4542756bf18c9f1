import json

import pytest

import boxcar
from boxcar.repository.store import Repository

from tests.support.project import replace_in


def test_a_manifest_without_a_precision_opens(own_repository):
    path = own_repository / "detect/1/manifest.json"
    stored = json.loads(path.read_text())
    del stored["precision"], stored["agreement"], stored["graph_sha256"]
    for backend, meant in (("openvino", "fp32"), ("tensorrt", "fp16")):
        path.write_text(json.dumps(stored | {"backend": backend, "format_version": 1}))
        assert Repository(own_repository).manifest("detect", 1).precision == meant


def test_a_newer_manifest_is_refused(own_repository):
    manifest = own_repository / "detect/1/manifest.json"
    replace_in(manifest, '"format_version": 4', '"format_version": 99')
    with pytest.raises(boxcar.ModelError, match="newer boxcar"):
        Repository(own_repository).manifest("detect", 1)
