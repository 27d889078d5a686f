"""One digest of cvqa's code and its numerical libraries, on which cheap results depend.

Costly results depend on the versions in `cvqa.storage.kinds` instead.
"""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from cvqa.core.hashing import digest
from cvqa.core.plugins import source_hash

_PACKAGE = Path(__file__).parents[1]
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
"""Holds stages/ and DVC's settings: the checkout itself, or their copy inside an installed wheel.

Projects keep no copy of the stages, which would go stale when cvqa is upgraded.
"""
_LIBRARIES = ("matplotlib", "numpy", "peft", "pillow", "scipy", "torch", "transformers")


@cache
def package_digest() -> str:
    files = [
        *_PACKAGE.rglob("*.py"),
        *_PACKAGE.glob("report/templates/*.*"),
        *TEMPLATE.glob("stages/*.py"),
    ]
    return digest(sorted(map(source_hash, files)), library_versions())


def library_versions() -> dict[str, str]:
    """Of those whose release can change a number or a pixel."""
    return {name: version(name).partition("+")[0] for name in _LIBRARIES}
