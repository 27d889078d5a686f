"""Options that several commands take."""

from collections.abc import Sequence

from cvqa.core.errors import CvqaError


def parse_columns(settings: Sequence[str], fields: Sequence[str]) -> dict[str, str]:
    """Each field's column, from `--column FIELD=NAME`."""
    names = {}
    for setting in settings:
        field, equals, names[field] = setting.partition("=")
        if not equals or field not in fields:
            listing = ", ".join(f"{field}=" for field in fields[:-1])
            raise CvqaError(f"--column takes {listing} or {fields[-1]}=NAME, not {setting!r}.")
    return names
