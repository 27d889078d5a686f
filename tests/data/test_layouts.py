"""Files that group their questions: conversations, labelling forms and VLMEvalKit's tables."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvqa.analysis.scoring.score import score_files
from cvqa.core.errors import CvqaError
from cvqa.data.parsing.questions import read_questions
from tests.data.sample_chats import CHATS, EXPECTED, control, task
from tests.data.samples import build, png, problems, read, rows_of, save, table, write, write_table


def said(turns, who=("role", "user", "assistant"), key="content", opening="<image>{}"):
    messages = []
    for place, (question, answer) in enumerate(turns):
        messages.append({who[0]: who[1], key: question if place else opening.format(question)})
        messages.append({who[0]: who[2], key: answer})
    return messages


def llava(turns, opening="<image>\n{}"):
    return said(turns, ("from", "human", "gpt"), "value", opening)


def in_parts(turns, image):
    messages = said(turns, opening="{}")
    for message in messages:
        message["content"] = [{"type": "text", "text": message["content"]}]
    messages[0]["content"].insert(0, image)
    return messages


SYSTEM = {"role": "system", "content": "Be brief."}
CONVERSATIONS = {
    "llava": lambda image, turns: {"image": image, "conversations": llava(turns)},
    "marker last": lambda image, turns: {
        "image": [image],
        "conversations": llava(turns, "{}\n<image>"),
    },
    "record of lists": lambda image, turns: {
        "image": image,
        "conversations": {key: [m[key] for m in llava(turns)] for key in ("from", "value")},
    },
    "qwen": lambda image, turns: {
        "conversations": llava(turns, f"Picture 1: <img>{image}</img>\n{{}}")
    },
    "llama factory": lambda image, turns: {"messages": said(turns), "images": [image, image]},
    "swift": lambda image, turns: {"messages": [SYSTEM, *said(turns)], "images": [image]},
    "swift pairs": lambda image, turns: {
        "conversation": [{"human": question, "assistant": answer} for question, answer in turns],
        "images": image,
    },
    "trl": lambda image, turns: {
        "messages": in_parts(turns, {"type": "image", "text": None}),
        "images": [image],
    },
    "trl completion": lambda image, turns: {
        "prompt": said(turns)[:-1],
        "completion": said(turns)[-1:],
        "images": [image],
    },
    "solution": lambda image, turns: {
        "messages": said(turns)[:-1],
        "solution": turns[-1][1],
        "images": [image],
    },
    "image in message": lambda image, turns: {
        "messages": in_parts(turns, {"type": "image_url", "image_url": {"url": image}})
    },
}


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet"])
@pytest.mark.parametrize("layout", CONVERSATIONS)
def test_each_turn_is_a_question(tmp_path, layout, suffix):
    path = save(tmp_path / f"a{suffix}", [CONVERSATIONS[layout](*chat) for chat in CHATS.items()])
    dataset = read(path)
    assert (rows_of(dataset), dataset.formats) == (EXPECTED, ["conversations"])
    asked = [(row.id, row.image_name, row.question) for row in read_questions(path)]
    assert asked == [(n, *row[:2]) for n, row in zip([1, "1#2", 2], EXPECTED, strict=True)]


@pytest.mark.parametrize("layout", CONVERSATIONS)
def test_a_file_of_one_conversation(tmp_path, layout):
    path = save(tmp_path / "a.jsonl", [CONVERSATIONS[layout]("van.png", CHATS["van.png"])])
    assert rows_of(read(path)) == EXPECTED[:2]


def test_conversations_build_the_same_stream_as_their_table(tmp_path):
    rows = table()
    chats = [
        {"messages": said([(row["question"], row["answer"])]), "images": [row["image"]]}
        | {"task": row["task"]}
        for row in rows
    ]
    flat = build(write_table(tmp_path / "data", rows), tmp_path / "flat")
    assert build(save(tmp_path / "data/a.jsonl", chats[::-1]), tmp_path / "chats") == flat


def test_answers_to_conversations_are_scored_turn_by_turn(tmp_path):
    path = save(tmp_path / "a.jsonl", [CONVERSATIONS["swift"](*chat) for chat in CHATS.items()])
    answers = zip(read_questions(path), ["white", "3", "grey"], strict=True)
    results = save(tmp_path / "b.json", [{"question_id": q.id, "answer": a} for q, a in answers])
    scores = score_files(results, path, per_question=True)["per_question"]
    assert scores == {"1": 100, "1#2": 0, "2": 100}


def test_images_held_in_parquet(tmp_path):
    chat = CONVERSATIONS["trl"]({"bytes": png(1), "path": None}, CHATS["van.png"])
    assert [row.image for row in read_questions(save(tmp_path / "a.parquet", [chat]))] == [
        png(1)
    ] * 2


def test_turns_and_records_that_share_an_id_get_their_own(tmp_path):
    chats = [{"id": "x", **CONVERSATIONS["llava"](*chat)} for chat in CHATS.items()]
    dataset = read(save(tmp_path / "a.json", chats))
    assert [(r.id, r.row) for r in dataset.records] == [("x", 1), ("x#2", 1), ("x#3", 2)]


def test_what_cannot_be_learned_is_counted_and_named(tmp_path):
    turns = CHATS["van.png"]
    chats = [
        {"messages": said(turns)[:3], "images": ["van.png"]},
        {"messages": said(turns)},
        {"messages": said(turns[:1]), "images": ["van.png", "pier.png"]},
        {"messages": said(turns[:1]), "images": []},
        {"messages": said(turns[:1]), "images": ["van.png"], "label": False},
    ]
    path = save(tmp_path / "a.jsonl", chats)
    dataset = read(path)
    assert (rows_of(dataset), problems(dataset)) == (EXPECTED[:1], {})
    assert dataset.log.left_out == {
        "no answer given": 1,
        "no image": 3,
        "several images": 1,
        "reply marked as bad": 1,
    }
    assert "Left out of a.jsonl, for no image: lines 2, 4." in dataset.log.warnings
    assert f"{path}, line 3: has 2 images, and cvqa takes one" in [
        row.problem for row in read_questions(path)
    ]


def test_text_alone_is_left_out_whatever_its_turns(tmp_path):
    """LLaVA's own mixture holds chats that were cut in the middle, and open with a reply."""
    turns = CHATS["pier.png"]
    chats = [llava(turns)[1:], [], [{"from": "bing", "value": "Hello"}]]
    rows = [CONVERSATIONS["llava"]("pier.png", turns), *({"conversations": c} for c in chats)]
    dataset = read(save(tmp_path / "a.json", rows))
    assert (problems(dataset), dataset.log.left_out) == ({}, {"no image": 3})


def test_each_record_may_have_a_layout_of_its_own(tmp_path):
    rows = [
        CONVERSATIONS[name](*chat)
        for name, chat in zip(("swift", "llava"), CHATS.items(), strict=True)
    ]
    assert rows_of(read(save(tmp_path / "a.jsonl", rows))) == EXPECTED


PAIRS = {
    "completion": lambda q, a: {"prompt": q, "completion": a},
    "kto": lambda q, a: {"prompt": q, "completion": a, "label": True},
    "chosen": lambda q, a: {"prompt": q, "chosen": a, "rejected": "no"},
    "no prompt": lambda q, a: {"chosen": said([(q, a)]), "rejected": said([(q, "no")])},
    "prompt twice": lambda q, a: {"prompt": said([(q, a)])[:1], "chosen": said([(q, a)])},
    "a table": lambda q, a: {"prompt": q, "completion": "a model's guess", "label": a},
}


@pytest.mark.parametrize("layout", PAIRS)
def test_trls_prompts_and_replies(tmp_path, layout):
    rows = [{"images": [image], **PAIRS[layout](q, a)} for image, q, (a,) in EXPECTED]
    dataset = read(save(tmp_path / "a.jsonl", rows))
    assert (rows_of(dataset), dataset.log.left_out) == (EXPECTED, {})


def test_a_table_may_have_true_or_false_as_its_label(tmp_path):
    path = write(tmp_path / "a.csv", "image,prompt,chosen,label\na.png,Is it?,1,False\n")
    assert rows_of(read(path)) == [("a.png", "Is it?", ["False"])]


def test_a_reply_that_is_marked_as_bad_is_never_learned(tmp_path):
    asked, reply = said([("Why?", "wrong")])
    marked = [
        {"prompt": "Why?", "completion": "wrong", "label": False},
        {"messages": [asked, reply], "kto_tag": False},
        {"messages": [asked, reply | {"loss": False}]},
    ]
    good = {"prompt": "How many?", "completion": 0, "label": True}
    dataset = read(save(tmp_path / "a.jsonl", [{"image": "a.png", **r} for r in [good, *marked]]))
    assert rows_of(dataset) == [("a.png", "How many?", ["0"])]
    assert dataset.log.left_out == {"reply marked as bad": 3}


@pytest.mark.parametrize("column", ["prediction", "response", "answer"])
def test_an_answer_beside_a_conversation_is_scored_for_its_last_turn(tmp_path, column):
    chats = [CONVERSATIONS["llava"](*chat) for chat in CHATS.items()]
    results = [chat | {column: given} for chat, given in zip(chats, ("-2", "grey"), strict=True)]
    files = save(tmp_path / "results.json", results), save(tmp_path / "chats.json", chats)
    report = score_files(*files, subset=True, per_question=True)
    assert (report["per_question"], report["unanswered"]) == ({"1#2": 0, "2": 100}, 1)


def test_results_for_other_questions_on_the_same_images_are_pointed_out(tmp_path, capsys):
    rows = [{"image": "a.png", "question": "How many?", "answer": "2"}]
    references = save(tmp_path / "a.json", rows)
    for question, warns in (("how many?", False), ("How old?", True)):
        score_files(save(tmp_path / "results.json", [rows[0] | {"question": question}]), references)
        assert ("different questions about image 'a.png'" in capsys.readouterr().err) == warns


@pytest.mark.parametrize(("answer", "warns"), [("5", True), ("-5", False), ("6", False)])
def test_a_wrong_sign_that_the_official_rule_forgives_is_pointed_out(
    tmp_path, capsys, answer, warns
):
    references = save(tmp_path / "a.json", [{"question_id": 1, "answers": ["-5"] * 9 + ["-6.5"]}])
    score_files(save(tmp_path / "r.json", [{"question_id": 1, "answer": answer}]), references)
    assert ("pass --rule plain" in capsys.readouterr().err) == warns


def test_conversations_in_another_order_are_pointed_out(tmp_path, capsys):
    chats = [{"image": image, "messages": said(turns[:1])} for image, turns in CHATS.items()]
    references = save(tmp_path / "a.json", chats)
    score_files(save(tmp_path / "results.json", chats), references)
    assert "different images" not in capsys.readouterr().err
    score_files(save(tmp_path / "results.json", chats[::-1]), references)
    assert "name different images for questions 1, 2," in capsys.readouterr().err


def test_a_turn_that_is_only_the_marker_asks_nothing(tmp_path):
    path = save(tmp_path / "a.json", [CONVERSATIONS["llava"]("van.png", [("", "A van.")])])
    first = {"question": "conversations.0.value", "answer": "conversations.1.value"}
    assert problems(read(path)) == problems(read(path, columns=first)) == {1: "has no question"}


def test_references_that_are_scored_against_themselves_are_pointed_out(tmp_path, capsys):
    references = save(tmp_path / "a.json", [{"id": 1, "answer": "5"}])

    def accuracy(name):
        results = save(tmp_path / "results.json", [{"id": 1, "label": "5", name: "-5"}])
        return score_files(results, references)["accuracy"], capsys.readouterr().err

    assert accuracy("model_output") == accuracy("completion") == (0, "")
    assert "another column ('llm'), pass --column prediction=NAME" in accuracy("llm")[1]


def test_broken_conversations_are_bad_rows(tmp_path):
    good = said(CHATS["pier.png"])
    broken = [good, "hello", good[1:], [{"role": "tool", "content": "x"}], [SYSTEM]]
    dataset = read(save(tmp_path / "a.json", [{"image": "a.png", "messages": m} for m in broken]))
    assert problems(dataset) == {
        2: "has no list of messages under 'messages'",
        3: "has a reply that follows no question",
        4: "has a message from 'tool', who is neither the user nor the assistant",
        5: "has no message from the user",
    }


def test_llavas_test_files_are_asked_but_not_learned(tmp_path):
    write(tmp_path / "van.png", png(0))
    save(tmp_path / "train.json", [CONVERSATIONS["llava"]("van.png", CHATS["van.png"])])
    unanswered = {"id": 7, "image": "van.png", "conversations": llava([("Why?", "")])[:1]}
    flat = {"question_id": 7, "image": "van.png", "text": "Why?", "category": "default"}
    for name, row in (("a_test.json", unanswered), ("b_test.jsonl", flat)):
        (asked,) = read_questions(save(tmp_path / name, [row]))
        assert (asked.id, asked.question, asked.problem) == (7, "Why?", None)
        assert f"{name} was not read: it has no answers." in read(tmp_path).log.warnings


def test_a_table_stays_one_beside_a_conversation(tmp_path):
    chat = CONVERSATIONS["llava"]("van.png", CHATS["van.png"])
    path = save(tmp_path / "a.json", [chat | {"question": "Why?", "answer": "rain"}])
    assert rows_of(read(path)) == [("van.png", "Why?", ["rain"])]
    second = {"question": "conversations.2.value", "answer": "conversations.3.value"}
    assert rows_of(read(path, columns=second)) == EXPECTED[1:2]


def test_a_conversation_may_be_named_as_the_question_column(tmp_path):
    chat = CONVERSATIONS["trl completion"]("van.png", CHATS["van.png"])
    path = save(tmp_path / "a.json", [chat])
    assert rows_of(read(path, columns={"question": "prompt"})) == EXPECTED[:2]


def test_settings_files_beside_conversations_are_passed_over(tmp_path):
    save(tmp_path / "chats.json", [CONVERSATIONS["swift"](*chat) for chat in CHATS.items()])
    write(tmp_path / "config.json", {"prompt": "Be brief.", "seed": 1})
    write(tmp_path / "dataset_info.json", {"chats": {"file_name": "chats.json"}})
    assert rows_of(read(tmp_path)) == EXPECTED


def test_a_query_with_a_list_of_images(tmp_path):
    rows = [{"query": f"<image>{q}", "response": a[0], "images": [i]} for i, q, a in EXPECTED]
    rows[0]["history"] = [["Who drives?", "nobody"]]
    dataset = read(save(tmp_path / "a.jsonl", [*rows, {"query": "Hello?", "response": "Hi"}]))
    assert (rows_of(dataset), dataset.log.left_out) == (EXPECTED, {"no image": 1})
    assert any("'history' of a.jsonl were not read" in w for w in dataset.log.warnings)


KEY_NAMES = (
    "id image images messages conversations prompt completion role from content value text type "
    "user assistant data annotations result from_name annotator annotation_id question answer q1 "
    "q2 answer1 answer2 index choices"
)
KEYS = st.sampled_from(KEY_NAMES.split())
WORDS = st.sampled_from([None, 1, False, "", "user", "gpt", "image", "textarea", "a.png", "['a']"])
JUNK = st.recursive(WORDS, lambda x: st.lists(x, max_size=2) | st.dictionaries(KEYS, x, max_size=3))
SOUND = [
    *(make("van.png", CHATS["van.png"]) for make in CONVERSATIONS.values()),
    task(1, {"image": "a.png", "q1": "Why?", "q2": "How?"}, [control("answer1", "x")]),
    task(1, {"image": "a.png", "question": "Why?"}, [control("pick", "x", "choices")]),
]


def damaged(value, data):
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 4))):
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy = value.copy()
    copy[key] = damaged(value[key], data)
    return copy


@settings(max_examples=200)
@given(sound=st.sampled_from(SOUND), data=st.data())
def test_a_damaged_record_is_never_lost_without_a_word(tmp_path_factory, sound, data):
    path = write(
        tmp_path_factory.getbasetemp() / "damaged.json", [sound | {"id": 9}, damaged(sound, data)]
    )
    try:
        dataset = read(path, wording={"all": [""]})
    except CvqaError as error:
        told = str(path) in str(error)
    else:
        rows = {*problems(dataset), *(record.row for record in dataset.records)}
        told = 2 in rows or bool(dataset.log.left_out)
    assert told
