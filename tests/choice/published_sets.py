"""Small generated files in the layouts of the published multiple-choice sets."""

import base64

import pyarrow as pa
import pyarrow.parquet as pq

from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.questions import build_questions
from cvqa.data.params import StreamParams
from cvqa.storage.files import read_record
from cvqa.storage.parquet import read_table
from tests.data.samples import csv_text, png, write

SIZE = 30
OPTIONS = ["None", "NA", "2.0", "cat"]


def right(number):
    return OPTIONS[number % 4]


def split_of(number):
    return ("train", "val", "test")[number % 3]


def aokvqa(folder):
    for split in ("train", "val", "test"):
        rows = []
        for number in range(SIZE + 1):
            if split != ("test" if number == SIZE else ("train", "train", "val")[number % 3]):
                continue
            write(folder / f"{split}2017/{number:012d}.jpg", png(1000 + number))
            row = {"split": split, "image_id": number, "question_id": f"q{number}"}
            row |= {"question": f"{number}?", "choices": OPTIONS, "difficult_direct_answer": False}
            if split != "test":
                row |= {"correct_choice_idx": number % 4, "direct_answers": ["kitten"] * 10}
            rows.append(row)
        write(folder / f"aokvqa_v1p0_{split}.json", rows)
    return folder / "aokvqa_v1p0_train.json"


def visual7w(folder):
    images = []
    for number in range(SIZE):
        write(folder / f"images/v7w_{number}.jpg", png(2000 + number))
        pair = {"qa_id": number, "question": f"{number}?", "answer": right(number)}
        pair |= {"type": ("what", "why")[number % 2], "image_id": number}
        pair["multiple_choices"] = [option for option in OPTIONS if option != right(number)]
        image = {"split": split_of(number), "image_id": number, "qa_pairs": [pair]}
        images.append(image | ({"filename": f"v7w_{number}.jpg"} if number % 2 else {}))
    return write(folder / "dataset.json", {"dataset": "visual7w", "images": images})


def iconqa(folder):
    problems = {"900": {"question": "Sum?", "answer": "3", "ques_type": "fill_in_blank"}}
    problems["901"] = {"question": "Which?", "answer": 0, "ques_type": "choose_img"}
    splits = {f"choose_txt_{split}": [] for split in ("train", "val", "test")}
    for number in range(SIZE):
        split = split_of(number)
        write(folder / f"iconqa/{split}/choose_txt/{number}/image.png", png(3000 + number))
        splits[f"choose_txt_{split}"].append(str(number))
        problems[str(number)] = {
            **{"question": f"{number}?", "choices": OPTIONS, "answer": number % 4},
            **{"ques_type": "choose_txt", "label": "A.1"},
            **({"split": split} if number % 2 else {}),
        }
    skills = {str(n): [("counting", "time")[n % 2], "scene"] for n in range(SIZE)}
    write(folder / "pid2skills.json", skills)
    write(folder / "pid_splits.json", splits)
    return write(folder / "problems.json", problems)


def vmcbench(folder):
    rows = [
        {"index": number, "question": f"{number}?", **dict(zip("ABCD", OPTIONS, strict=True))}
        | {"answer": "ABCD"[number % 4], "category": ("VQAv2", "MMStar")[number % 2]}
        | {"image": base64.b64encode(png(4000 + number)).decode()}
        for number in range(SIZE)
    ]
    write(folder / "VMCBench_TEST.tsv", csv_text([rows[0] | {"answer": ""}], delimiter="\t"))
    return write(folder / "VMCBench_DEV.tsv", csv_text(rows, delimiter="\t"))


def mrag_bench(folder):
    rows = [
        {"id": str(number), "question": f"{number}?", **dict(zip("ABCD", OPTIONS, strict=True))}
        | {"answer": right(number), "answer_choice": "ABCD"[number % 4]}
        | {"scenario": ("Obstruction", "Temporal", "Others")[number % 3]}
        | {"image": {"bytes": png(5000 + number), "path": "input.png"}}
        | {"gt_images": [{"bytes": png(0), "path": None}]}
        for number in range(SIZE)
    ]
    path = write(folder / "data/test-00000-of-00001.parquet", b"")
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


WRITERS = {write.__name__: write for write in (aokvqa, visual7w, iconqa, vmcbench, mrag_bench)}


def build(data, folder, stream=None, **values):
    """The rows and the summary."""
    names = [str(path) for path in data] if isinstance(data, list) else data and str(data)
    reading = StreamParams(data=names, **stream or {})
    build_questions(reading, ChoiceDataParams(**values), "choice", folder)
    rows = read_table(folder / "questions.parquet").to_pylist()
    return rows, read_record(folder / "summary.json")


def answers(rows):
    return {row["question"]: row["options"][row["answer"]] for row in rows}
