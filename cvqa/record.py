"""The base of results that are kept as a JSON file and checked when read."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from cvqa.files import read_record, reading, write_record


class Record(BaseModel):
    def write(self, path: Path) -> None:
        write_record(path, self.model_dump())

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path):
            return cls.model_validate(read_record(path))
