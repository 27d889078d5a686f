"""Conversations about an image, as LLaVA, LLaMA-Factory, ms-swift and TRL keep them.

Each turn of the user becomes a question of its own, and the reply to it becomes its answer.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from cvqa.data.params import Columns
from cvqa.data.parsing.cells import parse_list, without_marker
from cvqa.data.parsing.columns import find_column, plain
from cvqa.data.parsing.records import UNANSWERED, BadRow, LeftOut, quote
from cvqa.data.readers.sheet import Cells, Rows, Sheet

REPLY = "reply"

# A row's conversation is these columns end to end. TRL keeps the last reply apart.
_OPENINGS = ("conversations", "conversation", "messages", "texts", "prompt")
_REPLIES = ("completion", "chosen")
_VERDICTS = ("label", "kto_tag")  # In data for KTO, false marks a reply that is to be avoided.
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant", "model")
_SPEAKER_KEYS = {"from", "role", *_ASKERS}
_INLINE_IMAGE = re.compile(r"(?:Picture \d+: ?)?<img>([^<>]*)</img>")
_role = lru_cache(maxsize=64)(plain)


def names_conversation(header: list[str]) -> bool:
    """Settings files have a `prompt` too, so it does not count alone."""
    return any(name in _OPENINGS + _REPLIES and name != "prompt" for name in header)


def conversation_key(sheet: Sheet, columns: Columns) -> str | None:
    """The column that opens the conversations, if there is one."""
    keys = _named(sheet.header, _OPENINGS + _REPLIES)
    rows = sheet.peek(20) if keys else []
    # TRL also takes plain texts. A `label` of true or false then judges the completion.
    if "prompt" in keys and {*keys} & {*_REPLIES} and columns.answer is None:
        judged = "completion" in keys and all(_is_verdict(row.get("label")) for row in rows)
        header = [name for name in sheet.header if not (judged and name == "label")]
        if not any(find_column(field, None, header) for field in ("answer", "answers")):
            return "prompt"
    return next((key for key in keys if any(_messages(row.get(key)) for row in rows)), None)


def conversation_sheet(sheet: Sheet, key: str, columns: Columns) -> Sheet:
    """Where no answers are wanted, the replies are in `REPLY`, and a column `answer` stays."""
    image = find_column("image", columns.image, sheet.header)
    image_key = image.name if image and columns.image else "image"
    # A prompt for reinforcement learning has its answer in a column.
    names = [columns.answer] if columns.answer else [None, "answers", "solution"]
    answer = next(filter(None, (find_column("answer", n, sheet.header) for n in names)), None)
    answer_key = answer.name if answer and columns.answer else "answer"
    question_key = key if plain(columns.question or "") == plain(key) else "question"
    made = [image_key, question_key, REPLY if columns.answer == "" else answer_key]
    replaced = {plain(name) for name in (*made, key, "answers")} - {plain(columns.answers or "")}
    kept = [name for name in sheet.header if plain(name) not in replaced]
    openings = _named(sheet.header, _OPENINGS)

    def read(row: Cells | BadRow) -> Iterator[Cells]:
        if isinstance(row, BadRow):
            raise row
        # Files that were put together from several sources mix `image` and `images`.
        given = (image and image.cell(row)) or (columns.image is None and row.get("images"))
        named: list[Any] = []
        try:
            turns = _turns(_conversation(row, openings), named, key)
        except BadRow:
            if given or named:
                raise
            raise LeftOut("no image", "has no image") from None
        if turns[-1][1] is None:
            turns[-1][1] = answer and answer.cell(row)
        elif any(str(row.get(name)) == "False" for name in _VERDICTS):
            raise _marked_bad()
        others = {name: row.get(name) for name in kept}
        for question, reply in turns:
            reply = LeftOut(UNANSWERED, "has no answer") if reply is None else reply
            yield others | dict(zip(made, (given or named, question, reply), strict=True))

    def rows() -> Rows:
        for number, row in sheet.rows:
            try:
                yield from ((number, turn) for turn in read(row))
            except BadRow as error:
                yield number, error

    return replace(sheet, header=[*kept, *made], rows=rows(), layout="conversations")


def _named(header: list[str], names: tuple[str, ...]) -> list[str]:
    return [key for name in names for key in header if plain(key) == name]


def _is_verdict(cell: Any) -> bool:
    return str(cell) in ("True", "False", "None")


def _marked_bad() -> LeftOut:
    return LeftOut("reply marked as bad", "has a reply that is marked as bad")


def _conversation(row: Cells, openings: list[str]) -> list[Any]:
    opening = next(filter(None, (_messages(row.get(key)) for key in openings)), [])
    reply = next((row[key] for key in _REPLIES if row.get(key) not in (None, "", [])), None)
    if not opening and isinstance(row.get("prompt"), str):
        opening = [{"user": row["prompt"]}]
    if reply is None:
        return opening
    ending = _messages(reply) or [{"assistant": reply}]
    # In preference data, the chosen conversation may repeat its prompt.
    continues = all(role in _ANSWERERS for role, _ in _said(ending[:1]))
    return opening + ending if continues else ending


def _turns(messages: list[Any], images: list[Any], key: str) -> list[list[Any]]:
    """Each question with its reply or None. The images that they name are added to `images`."""
    if not messages:
        raise BadRow("no conversation", f"has no list of messages under {quote(key)}")
    turns: list[list[Any]] = []
    for role, content in _said(messages):
        waiting = bool(turns) and turns[-1][1] is None
        if role in _ASKERS:
            if waiting and not turns[-1][0]:
                turns.pop()  # The image came in a message of its own.
            turns.append([without_marker(str(_text(content, images) or "")), None])
        elif role in _ANSWERERS and waiting:
            turns[-1][1] = _text(content, [])
        elif role in _ANSWERERS:
            raise BadRow("bad conversation", "has a reply that follows no question")
        elif role not in ("system", "developer"):
            cause = f"has a message from {quote(role)}, who is neither the user nor the assistant"
            raise BadRow("bad conversation", cause)
    if not turns:
        raise BadRow("no question", "has no message from the user")
    return turns


def _messages(cell: Any) -> list[Any]:
    if isinstance(cell, str):
        cell = parse_list(cell.strip())
    elif isinstance(cell, dict) and all(isinstance(values, list) for values in cell.values()):
        # The hub stores a list of records as a record of lists.
        cell = [dict(zip(cell, said, strict=True)) for said in zip(*cell.values(), strict=False)]
    elif isinstance(cell, dict):
        cell = [cell]
    sound = isinstance(cell, list) and all(
        isinstance(message, dict) and not _SPEAKER_KEYS.isdisjoint(message) for message in cell
    )
    return cell if sound else []


def _said(messages: list[Cells]) -> Iterator[tuple[str, Any]]:
    for message in messages:
        if role := message.get("role") or message.get("from"):
            content = message.get("content")
            content = message.get("value") if content is None else content
            # ms-swift keeps a reply out of training in this way.
            unwanted = message.get("loss") is False and _role(str(role)) in _ANSWERERS
            yield _role(str(role)), _marked_bad() if unwanted else content
        else:  # A pair: {"user": ..., "assistant": ...}
            yield from ((who, message[who]) for who in _ASKERS + _ANSWERERS if who in message)


def _text(content: Any, images: list[Any]) -> Any:
    """The text of a message. The images that it names are added to `images`."""
    if isinstance(content, str) and "<img>" in content:  # Qwen-VL
        images += _INLINE_IMAGE.findall(content)
        return _INLINE_IMAGE.sub("", content)
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        part = part if isinstance(part, dict) else {"text": part}
        if part.get("text") is not None:
            texts.append(str(part["text"]).strip())
        elif str(part.get("type", "image")).lower().startswith(("image", "input_image")):
            image = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
            images.append(image.get("url", image) if isinstance(image, dict) else image)
    return "\n".join(filter(None, texts))
