"""Task ids, which are safe in a shell and in a path, from labels that may be any text."""

import re
import unicodedata
from functools import lru_cache

from cvqa.core.hashing import digest
from cvqa.metrics import spelling

SAFE_ID = re.compile(r"[a-z0-9_][a-z0-9_-]{0,63}")


def fold(label: str) -> str:
    """What is left of a label when case, spacing and Unicode composition are set aside."""
    return spelling.fold(unicodedata.normalize("NFKC", label))


@lru_cache(maxsize=4096)
def task_id(label: str) -> str:
    """The id depends on the label alone, so it stays when other tasks come and go."""
    folded = fold(label)
    # VQA's answer type "yes/no" is common enough to deserve a name that can be typed.
    plain = "yes_no" if folded == "yes/no" else folded.replace(" ", "_")
    if SAFE_ID.fullmatch(plain):
        return plain
    letters = "".join(
        character
        for character in unicodedata.normalize("NFKD", folded)
        if not unicodedata.combining(character)
    )
    readable = "_".join(re.findall("[a-z0-9]+", letters))[:40] or "task"
    return f"{readable}-{digest(folded)[:6]}"
