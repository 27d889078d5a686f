"""Choosing the device and the precision, and preparing batches while the device works."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cvqa.core.errors import CvqaError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16
_BYTES_FOR_USUAL_ROWS, _MOST_GROWTH = 10 * 2**30, 8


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


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} (CUDA {torch.version.cuda})"
    if device.type != "cpu":
        return device.type
    cpu = f"the CPU ({torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()})"
    if torch.version.cuda and not torch.cuda.is_available():
        return f"{cpu}, as PyTorch finds no GPU with a driver for CUDA {torch.version.cuda}"
    return cpu


def frozen_rows(usual: int, device: torch.device) -> int:
    """Rows in a pass without gradients: `usual` for each 10 GB of a GPU's memory."""
    if device.type != "cuda":
        return usual
    growth = torch.cuda.get_device_properties(device).total_memory // _BYTES_FOR_USUAL_ROWS
    return usual * min(max(growth, 1), _MOST_GROWTH)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if name == "bfloat16" else torch.float32


def ahead(
    prepare: Callable[[Item], Result], items: Iterable[Item], device: torch.device, lead: int = 2
) -> Iterator[Result]:
    """Like `map`, in order, and up to `lead` items ahead of its reader.

    Threads suffice, since decoding and reading release the GIL.
    """
    if device.type == "cpu":  # Its cores are busy already.
        yield from map(prepare, items)
        return
    with ThreadPoolExecutor(min(lead, _MOST_THREADS, os.cpu_count() or 1)) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(prepare, item))
            if len(waiting) > lead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """In memory from which a GPU can copy without holding up the CPU."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def moved(values: Tensor | ArrayLike, device: torch.device) -> Tensor:
    """On the device. Any other way there, even a list as an index, waits for its work to end."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    # MPS would read the memory later, when it may have been freed.
    return pinned(tensor, device).to(device, non_blocking=device.type not in ("cpu", "mps"))
