"""Find the tasks that a data set holds, to fill `stream.tasks`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cvqa.data.dataset import load_dataset
from cvqa.data.params import StreamParams
from cvqa.data.records import count
from cvqa.errors import CvqaError


def find_tasks(params: StreamParams) -> list[str]:
    """The ids of the tasks that can be learned, in their natural order.

    Images are opened, since whether a small task can be split depends on their content. Bad rows
    are only counted here: building the stream lists them.
    """
    if not params.data:
        return list(params.tasks)
    with TemporaryDirectory(prefix="cvqa-") as scratch:
        dataset = load_dataset(params, None, scratch=Path(scratch))
    log = dataset.log
    usable = [name for name in dataset.tasks if name not in dataset.unusable]
    if not usable:
        if log.problems:
            raise log.bad_rows_error()
        reasons = [*dataset.unusable.values(), *log.left_out_lines()]
        raise CvqaError("\n".join(["The data has no task that can be learned.", *reasons]))
    notices = [*log.warnings, *log.left_out_lines(), *dataset.faults]
    notices += [f"Left out. {reason}" for reason in dataset.unusable.values()]
    if log.problems:
        notices.append(
            f"{count(len(log.problems), 'row')} cannot be used. The first: {log.sorted_problems()[0]}"
        )
    for notice in notices:
        print(notice, file=sys.stderr)
    return usable
