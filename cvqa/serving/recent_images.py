"""The trunk's states of recent images, so that a second question skips the image layers."""

import hashlib
import os
import threading
from collections import OrderedDict

from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.device import describe_device
from cvqa.backbones.trunk import encode_images
from cvqa.core.errors import CvqaError
from cvqa.data.images import load_image
from cvqa.serving.inputs import ImageSource, image_file


class RecentImages:
    """Keyed by content, never by path. The least recently used go first."""

    def __init__(self, backbone: Backbone, capacity: int) -> None:
        self._backbone, self._capacity = backbone, capacity
        self._states: OrderedDict[bytes, Tensor] = OrderedDict()
        self._lock = threading.Lock()
        self.device = describe_device(backbone.device)
        backbone.remember_images(capacity)

    def state(self, image: ImageSource) -> Tensor:
        content = image_file(image)
        key = hashlib.sha256(content).digest()
        with self._lock:
            if key in self._states:
                self._states.move_to_end(key)
                return self._states[key]
        try:
            pixels = load_image(content)
        except CvqaError as error:
            if isinstance(image, str | os.PathLike):
                raise CvqaError(f"{os.fspath(image)}: {error}") from error
            raise
        # Encoded alone, its bits cannot depend on what else was asked.
        [state] = encode_images(self._backbone, [pixels])
        with self._lock:
            self._states[key] = state
            while len(self._states) > self._capacity:
                self._states.popitem(last=False)
        return state
