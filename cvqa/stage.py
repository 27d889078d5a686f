"""`python -m cvqa.stage NAME [TASK]`: what dvc.yaml runs."""

import gc
import sys

from cvqa.core.errors import explain
from cvqa.pipeline.dvc_file import run_stage

_READ_ONLY_TABLES = ("router", "calibrate", "evaluate", "model", "studies", "compare", "report")


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _keep_arrow_from_pandas() -> None:
    """Arrow looks for pandas once, at its first array, which can take a quarter of a short stage.

    Code that asks for pandas, or for a DataFrame, still gets it.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    pa.array([])
    sys.meta_path.remove(finder)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m cvqa.stage NAME [TASK]")
    # Importing torch makes a million lasting objects. Collecting among them, while they load
    # and again at exit, would take a fifth of a short stage.
    gc.set_threshold(200_000)
    if sys.argv[1] in _READ_ONLY_TABLES:
        _keep_arrow_from_pandas()
    try:
        run_stage(*sys.argv[1:])
        gc.freeze()
    except KeyboardInterrupt:
        sys.exit("Interrupted. Finished work is kept, and `dvc repro` goes on from there.")
    except Exception as error:
        if not (message := explain(error)):
            raise
        sys.exit(f"error: {message}")
