"""Choosing the device and the precision, and preparing batches while the device works."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from cvqa.core.errors import CvqaError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


def choose_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise CvqaError(f"{name!r} is not a device. Use auto, cpu, mps, cuda or cuda:N.") from None
    no_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if no_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise CvqaError(f"the device {name} is not available here. Use auto or cpu.")
    return device


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if name == "bfloat16" else torch.float32


def ahead(
    prepare: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """Like `map`, in order. Threads suffice, since decoding and reading release the GIL."""
    if device.type == "cpu":  # Its cores are busy already.
        yield from map(prepare, items)
        return
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(prepare, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """In memory from which a GPU can copy without holding up the CPU."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=device.type == "cuda")
