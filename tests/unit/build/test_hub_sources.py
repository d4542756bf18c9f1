"""What is downloaded for `hf:OWNER/REPO`, from a hub on this machine and with a stub exporter."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

import boxcar
from boxcar.build.checkpoints import exporting
from boxcar.build.sources import resolve_model

VIT = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
MODEL = {"config.json": VIT, "preprocessor_config.json": {}, "model.safetensors": "weights"}
INDEX = "model.safetensors.index.json"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """It serves `files` as owner/model, and lists in `fetched` those that were downloaded."""
    state = SimpleNamespace(files={}, fetched=set(), commit="1" * 40, size=7, is_down=False)

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if state.is_down:
                self.send_error(503)
                return
            name = self.path.partition("/resolve/main/")[2]
            siblings = [{"rfilename": each, "size": state.size} for each in state.files]
            listing = {"id": "owner/model", "siblings": siblings}
            body = json.dumps(state.files[name] if name else listing).encode()
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", state.commit)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                state.fetched |= {name} - {""}
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PATH", "/usr/bin:/bin")
        yield state
        server.shutdown()


@pytest.fixture
def python(tmp_path):
    """A Python that has any package. Its graph is the kind of model that it was asked for."""
    (path := tmp_path / "python").write_text('#!/bin/sh\n[ "$1" = -c ] || printf "$4" > "$3"\n')
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("folder", ["", "large/"])
@pytest.mark.parametrize("file", ["", "model.safetensors"])
def test_only_the_models_own_files_are_fetched(folder, file, hub, python):
    own = {folder + name: content for name, content in (MODEL | {"vocab.json": {"a": 0}}).items()}
    others = ("pytorch_model.bin", "model.py", "model.fp16.safetensors", "small/model.safetensors")
    hub.files = own | dict.fromkeys(others, "other")
    graph = resolve_model(f"hf:owner/model/{folder}{file}", python)
    assert (graph.name, graph.read_text(), hub.fetched) == ("model.onnx", "classifier", set(own))


def test_shards_are_fetched_by_their_index(hub, python):
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    hub.files = MODEL | {INDEX: {"weight_map": shards}} | {v: k for k, v in shards.items()}
    del hub.files["model.safetensors"]
    resolve_model("hf:owner/model", python)
    assert hub.fetched == set(hub.files)


def of_kind(name, **keys):
    return {"config.json": {"model_type": "any", "architectures": [name], **keys}}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model.safetensors": None, "pytorch_model.bin": ""}, r"\.bin can run its author's code"),
        ({"model.safetensors": None, INDEX: {"weight_map": {"a": "a.bin"}}}, "list of safetensors"),
        (
            {"model.safetensors": None, "base/model.safetensors": ""},
            "Name one: hf:owner/model/base",
        ),
        ({"config.json": VIT | {"auto_map": {"AutoModel": "own.Model"}}}, "author's own code"),
        ({"config.json": {"layers": 3}}, "not one of transformers or timm"),
        ({"preprocessor_config.json": None}, "has no preprocessor_config.json"),
        (of_kind("DPTForDepthEstimation"), "a depth model .* does not serve that kind"),
        (of_kind("SegformerForSemanticSegmentation"), "a semantic segmentation model"),
        (
            of_kind("GroundingDinoForObjectDetection", text_config={}),
            "a detector with text prompts",
        ),
        (of_kind("BertModel", vocab_size=9), "a text model"),
        (of_kind("ViTMAEModel"), "knows of no embedding"),
    ],
)
def test_it_is_refused_before_its_weights_are_fetched(changes, said, hub, python):
    hub.files = {name: each for name, each in (MODEL | changes).items() if each is not None}
    with pytest.raises(boxcar.ModelError, match=said):
        resolve_model("hf:owner/model", python)
    assert hub.fetched <= {"config.json", INDEX}


def test_no_weights_are_fetched_that_cannot_be_exported(hub, python):
    hub.files = MODEL
    with pytest.raises(boxcar.ModelError, match="needs transformers"):
        resolve_model("hf:owner/model")
    hub.commit = "2" * 40
    hub.files, hub.size = MODEL | {"config.json": VIT | {"dtype": "bfloat16"}}, 3 * 2**29
    with pytest.raises(boxcar.ModelError, match=r"3\.0 GiB of weights in FP32"):
        resolve_model("hf:owner/model", python)
    assert hub.fetched == {"config.json"}


def test_an_export_needs_no_exporter_after_a_commit_or_with_the_hub_down(hub, python):
    hub.files = MODEL
    graph = resolve_model("hf:owner/model", python)
    hub.commit = "2" * 40
    assert resolve_model("hf:owner/model") == graph
    hub.is_down = True
    assert resolve_model("hf:owner/model") == graph


def test_large_weights_are_hashed_again_only_once_they_change(hub, python, tmp_path, monkeypatch):
    (folder := tmp_path / "trained").mkdir()
    for name, content in MODEL.items():
        (folder / name).write_text(json.dumps(content))
    with (folder / "model.safetensors").open("r+b", buffering=0) as weights:
        weights.truncate(2**26)
        graph, hashed, sha256_of = resolve_model(folder, python), [], exporting.sha256_of
        monkeypatch.setattr(exporting, "sha256_of", lambda f: hashed.append(f) or sha256_of(f))
        assert resolve_model(folder) == graph and folder / "model.safetensors" not in hashed
        weights.write(b"new")
        assert resolve_model(folder, python) != graph
