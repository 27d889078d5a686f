"""A trained mixture's answers to labelled questions, as a table."""

from collections.abc import Sequence

import pyarrow as pa

from cvqa.choice.answering import Scored, ranking
from cvqa.storage.parquet import matrix_column


def predictions_table(
    rows: pa.Table, features: pa.Table, scored: Scored, temperature: float
) -> pa.Table:
    """docs/choice.md lists the columns."""
    options, answers = rows["options"].to_pylist(), rows["answer"].to_pylist()
    probabilities = scored.probabilities(temperature, options)
    choices = list(map(_best, probabilities, options))
    likelihoods = features["likelihoods"].to_pylist()

    def untrained(scores: Sequence[Sequence[float]]) -> pa.Array:
        right = [
            None if known is None else float(_best(own, texts) == answer)
            for known, own, texts, answer in zip(likelihoods, scores, options, answers, strict=True)
        ]
        return pa.array(right, pa.float64())

    added = {
        "choice": pa.array(choices, pa.int32()),
        "probabilities": probabilities,
        "confidence": list(map(max, probabilities)),
        "score": [float(choice == answer) for choice, answer in zip(choices, answers, strict=True)],
        "untrained_score": untrained(likelihoods),
        "per_token_score": untrained(scored.per_token.tolist()),
        "cosine_score": untrained(scored.cosines.tolist()),
        "gates": matrix_column(scored.gates),
        "chosen": matrix_column(scored.chosen),
        "truncated": features["truncated"],
    }
    return pa.table({name: rows[name] for name in rows.column_names if name != "split"} | added)


def _best(scores: Sequence[float], options: Sequence[str]) -> int:
    return ranking(scores, options)[0]
