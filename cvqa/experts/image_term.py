"""What a head adds to its logits from the image itself, alone and together with the question."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, pad

_IMAGE_WEIGHT = 0.7
_SMALLEST_VARIANCE = 1e-6


class ImageTerm(nn.Module):
    """A linear map of the feature f, the pooled image v and their elementwise product.

    Within a distant domain, f and v vary little around a large common part. So both are first
    standardised over the training rows, which lets small differences decide an answer.
    """

    rows: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, answers: int, width: int, image_width: int) -> None:
        super().__init__()
        self._widths = [width, image_width]
        self.weight = nn.Parameter(torch.zeros(answers, width + image_width + max(self._widths)))
        self.register_buffer("rows", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(width + image_width))
        self.register_buffer("variance", torch.ones(width + image_width))

    @torch.no_grad()
    def observe(self, features: Tensor, images: Tensor) -> None:
        """Add training rows to those that it standardises by."""
        new = torch.cat([features, images], dim=1)
        self.rows += len(new)
        share, shift = len(new) / self.rows, new.mean(0) - self.mean
        self.variance.lerp_(new.var(0, correction=0), share).add_(share * (1 - share) * shift**2)
        self.mean += share * shift

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        centred = torch.cat([features, images], dim=1) - self.mean
        # Where the training rows did not vary, nothing was learned, and nothing may count.
        varies = self.variance > _SMALLEST_VARIANCE
        standard = centred * varies * self.variance.clamp(min=_SMALLEST_VARIANCE).rsqrt()
        question, image = map(normalize, standard.split(self._widths, dim=1))
        left, right = (
            pad(part, (0, max(self._widths) - part.shape[1])) for part in (question, image)
        )
        inputs = [question, _IMAGE_WEIGHT * image, normalize(left * right)]
        return linear(torch.cat(inputs, dim=1), self.weight)
