"""How fast the host alone feeds a device: cached rows, and images from their files.

    python benchmarks/host.py PHOTOS

The device is `meta`, which takes any batch at once, and the backbone's work is taken out.
PHOTOS is a folder of JPEG files.
"""

import hashlib
import os
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import typer

from cvqa.backbones import shards, trunk
from cvqa.backbones.cache import FeatureCache
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import pin

DEVICE, WIDTH, SHARDS, BATCH = torch.device("meta"), 768, 40, 32


def rows_a_second(folder: Path) -> float:
    """Shuffled batches of BLIP's states, as in training."""
    draw, size, files = random.Random(0), shards.SHARD_ROWS, {}
    for number in range(SHARDS):
        lengths = [draw.randint(6, 12) for _ in range(size)]
        rows = [
            {"text": torch.ones(n, WIDTH).half(), "mask": torch.ones(n).bool()} for n in lengths
        ]
        shards.write_shard(path := folder / f"{number}.safetensors", rows)
        files[path] = range(number * size, (number + 1) * size)
    order = draw.sample(range(SHARDS * size), SHARDS * size)
    batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
    states = shards.TaskStates(files, torch.zeros, DEVICE)
    # Casting is the device's work, and `meta` would do it slowly, in Python.
    with patch.object(shards, "on_device", lambda state, device: state):
        started = time.perf_counter()
        for _ in states.batches(batches * 3):
            pass
    return 3 * len(order) / (time.perf_counter() - started)


def images_a_second(photos: list[Path], store: Path, workers: int) -> float:
    """Reading, checking, decoding and resizing each, and writing a state of BLIP's size."""
    os.environ["CVQA_CACHE"] = str(store)
    params = BackboneParams(name="tiny-blip", adapted_layers=2)
    backbone = load_backbone(pin(params.name, None), params, "cpu")
    backbone.device = DEVICE
    paths = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in photos}
    state = torch.zeros(197, WIDTH).half()
    with (
        patch.object(trunk, "encode_pixels", lambda backbone, pixels: [state] * len(pixels)),
        patch.object(os, "cpu_count", lambda: workers),
    ):
        started = time.perf_counter()
        FeatureCache(backbone, paths).fill_images(list(paths), "host")
    return len(paths) / (time.perf_counter() - started)


def main(photos: Path, images: int = 1024) -> None:
    torch.set_num_threads(1)
    files, cores = sorted(photos.rglob("*.jpg"))[:images], os.cpu_count() or 1
    with TemporaryDirectory() as scratch:
        print(f"Cached rows a second: {rows_a_second(Path(scratch)):,.0f}")
        for workers in (2**power for power in range(cores.bit_length())):
            rate = images_a_second(files, Path(scratch, f"store{workers}"), workers)
            print(f"Images a second, with {workers} of {cores} cores as workers: {rate:,.0f}")


if __name__ == "__main__":
    typer.run(main)
