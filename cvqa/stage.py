"""`python -m cvqa.stage NAME [TASK]`: what dvc.yaml runs."""

import gc
import sys

from cvqa.core.errors import explain
from cvqa.pipeline.dvc_file import run_stage

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m cvqa.stage NAME [TASK]")
    # Importing torch makes a million lasting objects. Collecting among them, while they load
    # and again at exit, would take a fifth of a short stage.
    gc.set_threshold(200_000)
    try:
        run_stage(*sys.argv[1:])
        gc.freeze()
    except KeyboardInterrupt:
        sys.exit("Interrupted. Finished work is kept, and `dvc repro` goes on from there.")
    except Exception as error:
        if not (message := explain(error)):
            raise
        sys.exit(f"error: {message}")
