"""`cvqa cache`."""

import json
from collections import Counter
from typing import Annotated

import typer

from cvqa.core.errors import CvqaError


def cache(
    older_than: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Delete what was not used since.")
    ] = None,
    max_size: Annotated[
        float | None, typer.Option(min=0, metavar="GB", help="Delete the least used, down to this.")
    ] = None,
    cues: Annotated[bool, typer.Option("--cues", help="Delete models' replies too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the size of the store, or prune it. What is deleted is computed again if needed."""
    from cvqa.core.units import show_bytes
    from cvqa.storage.pruning import FOLDERS, entries, prune
    from cvqa.storage.store import store_path

    pruning = older_than is not None or max_size is not None
    if cues and not pruning:
        raise CvqaError("--cues goes with --older-than or --max-size.")
    most_bytes = None if max_size is None else max_size * 1e9
    freed = prune(days=older_than, most_bytes=most_bytes, cues=cues) if pruning else 0
    sizes: Counter[str] = Counter()
    for entry in entries():
        sizes[entry.kind] += entry.size
    if as_json:
        found = {"path": str(store_path()), "bytes": sizes.total(), "kinds": sizes, "freed": freed}
        typer.echo(json.dumps(found, indent=2))
        return
    if pruning:
        typer.echo(f"Freed {show_bytes(freed)}.")
    typer.echo(f"{show_bytes(sizes.total()):>9}  {store_path()}")
    for kind, size in sizes.most_common():
        typer.echo(f"{show_bytes(size):>9}  {kind}: {FOLDERS[kind]}")
