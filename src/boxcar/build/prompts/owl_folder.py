"""Turning a transformers folder of OWL-ViT or OWLv2 into its two graphs, in the cache."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from boxcar.build.checkpoints.exporting import digest_of
from boxcar.build.prompts.encoding import TEXT_ENCODER_FILE
from boxcar.build.prompts.owl_graphs import image_graph, text_graph
from boxcar.core.arrays import Array
from boxcar.core.cache import cache_entry, locked
from boxcar.core.errors import ModelError, one_line
from boxcar.core.files import write_atomically
from boxcar.families.analysis import about
from boxcar.graph.model_file import json_beside, serialised
from boxcar.steps.text_encoder import TOKENIZER_KEY

log = logging.getLogger(__name__)

_WRITER_VERSION = 1  # is part of the cached files' key; raise it when a graph changes
_START, _END = "<|startoftext|>", "<|endoftext|>"
# CLIP's pieces of text: an English contraction, a word, one digit, or a run of other signs.
_PIECES = r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def written_from(folder: Path, name: str) -> Path:
    """The image's graph, as NAME.onnx. The text encoder and the configs lie beside it."""
    files = (each for each in folder.iterdir() if each.suffix in (".json", ".txt", ".safetensors"))
    parts = [_WRITER_VERSION, name, *map(digest_of, sorted(files))]
    key = hashlib.sha256(repr(parts).encode()).hexdigest()
    graph = (entry := cache_entry("exports", key)) / f"{name}.onnx"
    with locked(entry), about(Path(name)):
        if not graph.exists():
            log.info("Writing %s as ONNX, once.", name)
            _write(folder, graph)
    return graph


def _write(folder: Path, graph: Path) -> None:
    config = _json(folder, "config.json")
    processor = _json(folder, "processor_config.json").get("image_processor")
    if not (processor := processor or _json(folder, "preprocessor_config.json")):
        raise ModelError("it has no preprocessor_config.json. Save its processor beside it.")
    tokenizer, weights = tokenizer_in(folder), dict[str, Array]()
    with _reading_weights():
        for file in sorted(folder.glob("*.safetensors")):
            weights |= {k: v.astype(np.float32, copy=False) for k, v in load_file(file).items()}
        image, text = image_graph(weights, config), text_graph(weights, config)
    text.metadata_props[TOKENIZER_KEY] = tokenizer.to_str()
    write_atomically(graph.with_name("config.json"), json.dumps(config))
    write_atomically(graph.with_name("preprocessor_config.json"), json.dumps(processor))
    write_atomically(graph.with_name(TEXT_ENCODER_FILE), serialised(text))
    write_atomically(graph, serialised(image))


@contextmanager
def _reading_weights() -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise ModelError(f"its weights are damaged ({error}). Copy them again.") from error
    except KeyError as error:
        raise ModelError(
            f"its safetensors lack {error}. Save the whole detector, with save_pretrained."
        ) from error


def tokenizer_in(folder: Path) -> Tokenizer:
    try:
        saved = folder / "tokenizer.json"
        tokenizer = Tokenizer.from_file(str(saved)) if saved.exists() else _from_vocabulary(folder)
    except Exception as error:  # the library raises no narrower type
        raise ModelError(
            f"its tokenizer cannot be read ({one_line(error)}). Save its processor beside it."
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _from_vocabulary(folder: Path) -> Tokenizer:
    """CLIP's tokenizer, for a folder from before transformers saved it whole."""
    files = str(folder / "vocab.json"), str(folder / "merges.txt")
    tokenizer = Tokenizer(models.BPE.from_file(*files, unk_token=_END, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    pieces = pre_tokenizers.Split(Regex(_PIECES), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, as_bytes])
    padding = _json(folder, "tokenizer_config.json").get("pad_token", _END)
    tokenizer.add_tokens(
        [_START, _END, padding if isinstance(padding, str) else padding["content"]]
    )
    marks = [(mark, tokenizer.token_to_id(mark)) for mark in (_START, _END)]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{_START} $A {_END}", special_tokens=marks
    )
    return tokenizer


def _json(folder: Path, name: str) -> dict[str, Any]:
    return json_beside(folder / name, name)
