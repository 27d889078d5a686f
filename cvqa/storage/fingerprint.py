"""What a piece of code's results depend on: the cvqa modules and libraries that it imports.

DVC cannot see imports or installed packages, so cheap stages depend on these fingerprints. Costly
results depend on the versions in `cvqa.storage.kinds` instead.
"""

import ast
from functools import cache
from importlib.metadata import version
from pathlib import Path

from cvqa.core.hashing import digest
from cvqa.core.plugins import imported_names, source_hash

_PACKAGE = Path(__file__).parents[1]

# Only the libraries whose release can change a number or a pixel.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "numpy": "numpy",
    "peft": "peft",
    "scipy": "scipy",
    "torch": "torch",
    "transformers": "transformers",
}


def fingerprint(source: Path) -> dict[str, str]:
    """Map each module that `source` reaches to its hash, and each library to its version."""
    found = {"self": source_hash(source)}
    pending = list(_imports(source))
    while pending:
        name = pending.pop()
        if name in found:
            continue
        if name in _DISTRIBUTIONS:
            found[name] = version(_DISTRIBUTIONS[name]).partition("+")[0]
        elif path := _module_file(name):
            found[name] = source_hash(path)
            pending += _imports(path)
    return dict(sorted(found.items()))


@cache
def code_key(source: str) -> str:
    """One hash of the fingerprint, for a module that passes its own `__file__`."""
    return digest(fingerprint(Path(source)))


def _module_file(name: str) -> Path | None:
    package, *parts = name.split(".")
    path = _PACKAGE.joinpath(*parts).with_suffix(".py")
    return path if package == "cvqa" and parts and path.is_file() else None


@cache
def _imports(path: Path) -> tuple[str, ...]:
    return tuple(imported_names(ast.parse(path.read_bytes())))
