"""Tiny random models in the real architectures, for smoke runs and tests without a download."""

import string
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from cvqa.backbones.generative.tiny import tiny_model, tiny_processor
from cvqa.core.hashing import derive_seed, digest, file_digest
from cvqa.storage import kinds
from cvqa.storage.files import atomic, write_json

_CHECKSUM = "checksum"
_LETTERS = string.ascii_lowercase + string.digits
_WORDS = "what which where how many is are there the of color shape yes no red blue left right"
_TOKENS = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]"],
    *_WORDS.split(),
    *_LETTERS,
    *(f"##{letter}" for letter in _LETTERS),
    *"?,.'-",
]
_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
_TEXT = {**_LAYERS, "vocab_size": len(_TOKENS), "max_position_embeddings": 64}
_VISION = {**_LAYERS, "image_size": 32, "patch_size": 16}


def tiny_folder(name: str) -> Path:
    """The model as an ordinary checkpoint folder, so that it loads as real weights do."""
    folder = kinds.TINY_MODELS.entry(name).path
    if not _is_whole(folder):
        # Another process may finish the same folder first.
        with suppress(FileExistsError), atomic(folder) as scratch:
            transformers.logging.disable_progress_bar()
            _save(name, scratch)
            (scratch / _CHECKSUM).write_bytes(_checksum(scratch))
            if _is_whole(folder):
                raise FileExistsError
    return folder


def _is_whole(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    return False


def _checksum(folder: Path) -> bytes:
    files = (path for path in folder.iterdir() if path.name != _CHECKSUM)
    return digest({path.name: file_digest(path) for path in files}).encode()


def randomize(model: Any) -> Any:
    """Give it weights that are the same with every version of torch and transformers."""
    for key, weight in model.named_parameters():
        # LoRA leaves a language model's output layer alone, which must be able to sound sure.
        spread = 0.6 if key == "lm_head.weight" else 0.15
        noise = np.random.default_rng(derive_seed(key)).normal(0, spread, tuple(weight.shape))
        is_gain = "norm" in key.lower() and key.endswith("weight")
        weight.data = torch.tensor(noise + is_gain, dtype=torch.float32)
    return model


@torch.random.fork_rng(devices=[])
def _save(name: str, folder: Path) -> None:
    if name == "tiny-smolvlm":
        processor = tiny_processor([*_WORDS.split(), "briefly"])
        randomize(tiny_model(processor.tokenizer, _LAYERS)).save_pretrained(folder)
        processor.save_pretrained(folder)
        return
    randomize(_architecture(name)).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(_TOKENS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_json(folder / "preprocessor_config.json", statistics)


def _architecture(name: str) -> Any:
    if name == "tiny-blip":
        text = {**_TEXT, "encoder_hidden_size": 32, "sep_token_id": 3, "bos_token_id": 5}
        config = transformers.BlipConfig(text_config=text, vision_config=_VISION)
        return transformers.BlipForQuestionAnswering(config)
    if name == "tiny-vilt":
        shapes = {**_TEXT, **_VISION, "max_position_embeddings": 40}
        return transformers.ViltModel(transformers.ViltConfig(**shapes))
    if name == "tiny-flava":
        config = transformers.FlavaConfig(
            text_config=_TEXT, image_config=_VISION, multimodal_config=_LAYERS, hidden_size=32
        )
        return transformers.FlavaModel(config)
    if name == "tiny-siglip":
        text = {**_TEXT, "max_position_embeddings": 24}
        return transformers.SiglipModel(
            transformers.SiglipConfig(text_config=text, vision_config=_VISION)
        )
    return transformers.BertModel(transformers.BertConfig(**_TEXT))
