"""`python -m cvqa.stage NAME [TASK]`: what dvc.yaml runs."""

import sys

from cvqa.errors import CvqaError
from cvqa.project.stages import run_stage

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m cvqa.stage NAME [TASK]")
    try:
        run_stage(*sys.argv[1:])
    except (CvqaError, OSError) as error:
        sys.exit(f"error: {error}")
