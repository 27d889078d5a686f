"""Find the tasks that a data set holds, to fill `stream.tasks`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cvqa.core.errors import CvqaError
from cvqa.core.escaping import printable
from cvqa.data.dataset import load_dataset, obstacles
from cvqa.data.params import StreamParams
from cvqa.data.parsing.records import count


def find_tasks(params: StreamParams) -> list[str]:
    """The ids of the tasks that can be learned, in their natural order.

    Images are opened, since whether a small task can be split depends on their content. Bad rows
    are only counted here: building the stream lists them.
    """
    with TemporaryDirectory(prefix="cvqa-") as scratch:
        dataset = load_dataset(params, None, Path(scratch))
    log = dataset.log
    usable = [name for name in dataset.tasks if name not in dataset.unusable]
    if not usable:
        reasons = [*obstacles(dataset, params), *log.left_out_lines()]
        raise CvqaError("\n".join(["The data has no task that can be learned.", *reasons]))
    notices = [*log.warnings, *log.left_out_lines()]
    notices += [f"Left out: {reason}" for reason in dataset.unusable.values()]
    if dataset.overlap:
        notices.append(dataset.overlap)
    if log.problems:
        notices.append(
            f"{count(len(log.problems), 'row')} cannot be used; `cvqa check` lists them. "
            f"The first is {log.sorted_problems()[0]}."
        )
    for notice in notices:
        print(printable(notice), file=sys.stderr)
    return usable
