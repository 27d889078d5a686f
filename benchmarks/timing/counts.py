"""The backbone passes that a stream needs, a pass being one question or one image."""

from timing.workload import Stream


def plain_passes(stream: Stream) -> dict[str, int]:
    """Every one starts from pixels."""
    names, passes = list(stream.tasks), _learning(stream)
    for experts in range(1, len(names) + 1):
        seen = names[:experts]
        asked = stream.for_router(seen), stream.for_calibrator(seen)[0], stream.for_test(seen)
        passes["forward"] += experts * sum(map(len, asked))
    return passes


def cvqa_passes(stream: Stream) -> dict[str, int]:
    """`image` and `question` are the trunk's; the others start from the cut."""
    passes = _learning(stream)
    passes["forward"] += len(stream.tasks) * len(stream.questions)
    return {**floor_passes(stream), **passes}


def floor_passes(stream: Stream) -> dict[str, int]:
    return {"image": len(stream.images), "question": len(stream.questions)}


def _learning(stream: Stream) -> dict[str, int]:
    """The default recipe's patience is never reached before its last epoch."""
    epochs, splits = stream.params.expert.epochs, [q.split for q in stream.questions]
    return {
        "untrained": len(splits),
        "training": epochs * splits.count("train"),
        "forward": epochs * splits.count("val"),
    }
