"""An expert and its provenance as one zip file, whose checksums reveal damage."""

import zipfile
from pathlib import Path

from cvqa.pipeline.keeping.provenance import Provenance
from cvqa.storage.files import atomic, reading
from cvqa.storage.layout import expert_files

# Beside the folder's own files, since an expert of format 1 has no provenance.json and gets none.
_LABEL = "label"


def pack(folder: Path, provenance: Provenance, path: Path) -> None:
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w", strict_timestamps=False) as packed:
        packed.writestr(_LABEL, provenance.model_dump_json())
        for file in expert_files(folder):
            packed.write(file, file.name)


def unpack(path: Path, folder: Path) -> None:
    with atomic(folder) as scratch:
        with reading(path, zipfile.BadZipFile):
            packed = zipfile.ZipFile(path)
        with packed:
            packed.extractall(scratch, set(packed.namelist()) - {_LABEL})


def packed_provenance(path: Path) -> Provenance | None:
    """None if the file is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as packed:
            return None if packed.testzip() else Provenance.model_validate_json(packed.read(_LABEL))
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile):
        return None
