"""SigLIP's embeddings of images and texts. It is slow, so each is computed once, ever."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cvqa.backbones.pretrained import load_frozen, read_config
from cvqa.backbones.sources import Source
from cvqa.core.batching import chunks
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.core.progress import progress_bar
from cvqa.data.images import load_hashed_image
from cvqa.storage import kinds
from cvqa.storage.parquet import column_matrix, matrix_column, read_table, write_table

Vectors = dict[str, NDArray[np.float16]]

_SHARD = 256


class JointSpace:
    """Vectors have length 1. Images are named by the hash of their file."""

    def __init__(self, source: Source, device: torch.device, precision: torch.dtype) -> None:
        self._source, self._device, self._precision = source, device, precision
        self._folder = kinds.CUE_EMBEDDINGS.entry(source.weights, device.type, str(precision)).path
        self._known: dict[str, Vectors] = {}

    def texts(self, texts: Iterable[str]) -> Vectors:
        return self._find("texts", texts, self._embed_texts, 16)

    def images(self, paths: Mapping[str, Path]) -> Vectors:
        def embed(images: Sequence[str]) -> Tensor:
            return self._embed_images([load_hashed_image(paths[name], name) for name in images])

        return self._find("images", paths, embed, 1 if self._device.type == "cpu" else 32)

    def _find(
        self, kind: str, names: Iterable[str], embed: Callable[[Sequence[str]], Tensor], size: int
    ) -> Vectors:
        if kind not in self._known:
            self._known[kind] = _read_shards(self._folder / kind)
        known = self._known[kind]
        missing = sorted(set(names) - known.keys())
        with progress_bar(f"SigLIP: {kind}", len(missing), kind[:-1]) as bar, torch.no_grad():
            for shard in chunks(missing, _SHARD):
                parts = []
                for batch in chunks(shard, size):
                    # Batches of one shape round alike, whichever others were missing.
                    filled = [*batch, *[batch[0]] * (size - len(batch))]
                    parts.append(torch.nn.functional.normalize(embed(filled).float())[: len(batch)])
                    bar.update(len(batch))
                vectors = torch.cat(parts).half().cpu().numpy()
                table = pa.table({"name": shard, "vector": matrix_column(vectors)})
                write_table(self._folder / kind / f"{digest(shard)[:32]}.parquet", table)
                known.update(zip(shard, vectors, strict=True))
        return known

    def _embed_texts(self, texts: Sequence[str]) -> Tensor:
        model, tokenizer = self._loaded
        # SigLIP was trained on texts padded to its full length, with no mask, and needs both.
        length = model.config.text_config.max_position_embeddings
        ids = tokenizer(
            list(texts),
            padding="max_length",
            truncation=True,
            max_length=length,
            return_tensors="pt",
        )["input_ids"]
        return model.text_model(input_ids=ids.to(self._device)).pooler_output

    def _embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        model, _ = self._loaded
        side = model.config.vision_config.image_size
        values = np.array(
            [image.resize((side, side), Image.Resampling.BICUBIC) for image in images]
        )
        scales = read_config(self._source, "preprocessor_config.json")
        values = (values / 255 - scales["image_mean"]) / scales["image_std"]
        pixels = torch.tensor(values).permute(0, 3, 1, 2).to(self._device, self._precision)
        return model.vision_model(pixel_values=pixels).pooler_output

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        if (kind := read_config(self._source, "config.json").get("model_type")) != "siglip":
            raise CvqaError(f"cues.encoder must be a SigLIP, but {self._source.name} is a {kind}.")
        model, tokenizer = load_frozen("SiglipModel", self._source)
        return model.to(self._device, self._precision), tokenizer


def _read_shards(folder: Path) -> Vectors:
    found: Vectors = {}
    for path in sorted(folder.glob("*.parquet")):
        with suppress(CvqaError):  # What a damaged shard held is computed again.
            table = read_table(path)
            found.update(
                zip(table["name"].to_pylist(), column_matrix(table["vector"]), strict=True)
            )
    return found
