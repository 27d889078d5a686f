"""Choosing the device and the precision."""

import torch

from cvqa.core.errors import CvqaError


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
