"""The content-keyed store outside the workspace. It only saves time: a miss is recomputed."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def store_path(*parts: str) -> Path:
    root = os.environ.get("CVQA_CACHE") or user_cache_path("cvqa")
    return Path(root).expanduser().joinpath(*parts)
