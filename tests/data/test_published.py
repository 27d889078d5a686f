"""Every published format and stream preset, on generated files in the published layouts."""

import pytest

from cvqa.core.errors import CvqaError
from cvqa.data.image_files.id_map import read_image_map
from cvqa.data.params import source_paths
from cvqa.data.stream import build_stream
from cvqa.data.tasks import published
from cvqa.pipeline.presets import describe_presets, resolve
from cvqa.storage.files import read_record
from cvqa.storage.parquet import read_table
from tests.data.samples import params, png, problems, read, sizes, write

VQA_TYPES = [
    *("what", "where is the", "is", "has", "how many", "is he", "what color", "what kind of"),
    *("what time", "why", "how"),
]
SPLIT_IMAGES = {"train": range(100, 140), "val": range(200, 210)}
SALT = 232  # With these pixels, every small task below gets a validation image.
# A category from each domain, then from each object group.
CATEGORIES = [18, 59, 72, 37, 3, 1, 9, 4, 10, 7]


def coco_name(image):
    return f"COCO_{'train' if image < 200 else 'val'}2014_{image:012d}"


def records(split, types, annotators=10):
    """One question of each type about each image, and its annotation."""
    for image in SPLIT_IMAGES[split]:
        for number, kind in enumerate(types):
            ids = {"question_id": image * 1000 + number, "image_id": image}
            answers = [{"answer": "two", "answer_id": n} for n in range(annotators)]
            yield ids | {"question": "Well?"}, ids | {"question_type": kind, "answers": answers}


def write_pairs(folder, questions, annotations, types, annotators=10):
    for split in SPLIT_IMAGES:
        asked, notes = zip(*records(split, types, annotators), strict=True)
        header = {"data_subtype": f"{split}2014"}
        write(folder / questions.format(split), header | {"questions": asked})
        write(folder / annotations.format(split), header | {"annotations": notes})


def vqa_v2(folder, types=VQA_TYPES):
    names = "v2_OpenEnded_mscoco_{}2014_questions.json", "v2_mscoco_{}2014_annotations.json"
    write_pairs(folder, *names, types)
    write(folder / "v2_OpenEnded_mscoco_test2015_questions.json", {"questions": []})


def tdiuc(folder):
    questions = "Questions/OpenEnded_mscoco_{}2014_questions.json"
    annotations = "Annotations/mscoco_{}2014_annotations.json"
    write_pairs(folder, questions, annotations, published.TDIUC_TYPES, annotators=1)


def okvqa(folder):
    names = "OpenEnded_mscoco_{}2014_questions.json", "mscoco_{}2014_annotations.json"
    write_pairs(folder, *names, published.OKVQA_TYPES)


def vqa_cp(folder):
    rows = [
        (asked | {"coco_split": f"{split}2014"}, note)
        for split in SPLIT_IMAGES
        for asked, note in records(split, VQA_TYPES)
    ]
    for split, part in (("train", rows[::2]), ("test", rows[1::2])):
        for role, values in zip(("questions", "annotations"), zip(*part, strict=True), strict=True):
            write(folder / f"vqacp_v2_{split}_{role}.json", values)


def partitions(
    folder, pattern="Partition_Q/karpathy_{}_q_{}.json", tasks=published.VQACL_TASKS, kind="are"
):
    for task in tasks:
        rows = [
            {key: note[key] for key in ("question_id", "question_type", "answers")}
            | {"sent": "Well?", "img_id": coco_name(note["image_id"]), "label": {"2": 1}}
            for split in SPLIT_IMAGES
            for _, note in records(split, [kind or task])
        ]
        for split, part in (("train", rows[:30]), ("val", rows[30:40]), ("test", rows[40:])):
            write(folder / pattern.format(split, task), part)
        write(folder / f"Partition_Q/q_{task}_ans2label.json", {"2": 0})


def tdiuc_partitions(folder):
    partitions(folder, "Partition_Q/qian_{}_{}.json", published.TDIUC_TYPES[:5], kind=None)


def gqa(folder):
    for split in SPLIT_IMAGES:
        rows = {
            str(note["question_id"]): {
                **{"question": "Well?", "answer": "two", "imageId": f"n{note['image_id']}"},
                "types": {"structural": note["question_type"], "detailed": "exist"},
            }
            for _, note in records(split, ["query", "verify", "choose", "logical", "compare"])
        }
        write(folder / f"{split}_balanced_questions.json", rows)
        write(folder / f"{split}_all_questions.json", rows)


def vizwiz_records(split):
    for asked, note in records(split, ["other", "yes/no", "number", "unanswerable"]):
        image = {"image_id": f"VizWiz_{note['image_id']}.jpg"}
        yield asked | image, note | image


def vizwiz(folder):
    for split in SPLIT_IMAGES:
        rows = [
            {"image": note["image_id"], "question": "Well?", "answers": note["answers"]}
            | {"answer_type": note["question_type"], "answerable": 1}
            for _, note in vizwiz_records(split)
        ]
        write(folder / f"{split}.json", rows)
    write(folder / "test.json", [{"image": "VizWiz_test_0.jpg", "question": "Well?"}])


def vizwiz_converted(folder):
    for split in SPLIT_IMAGES:
        asked, notes = zip(*vizwiz_records(split), strict=True)
        write(folder / f"{split}_questions_vqa_format.json", {"questions": asked})
        write(folder / f"{split}_annotations_vqa_format.json", {"annotations": notes})


def vqa_rad(folder):
    rows = [
        {"qid": note["question_id"], "image_name": f"n{note['image_id']}.jpg", "answer": 2}
        | {"question": "Well?", "image_organ": note["question_type"]}
        for _, note in records("train", ["HEAD", "CHEST", "ABD"])
    ]
    write(folder / "trainset.json", rows[::2])
    write(folder / "testset.json", rows[1::2])


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    """The images under each format's names, and maps from them to categories and domains."""
    folder = tmp_path_factory.mktemp("published")
    images = [image for split in SPLIT_IMAGES.values() for image in split]
    for image in images:
        for name in (coco_name(image), f"n{image}", f"VizWiz_{image}"):
            write(folder / "images" / f"{name}.jpg", png(image + SALT))
    write(folder / "categories.json", {coco_name(i): CATEGORIES[i % 10] for i in images})
    lines = [f"{image},{published.DOMAINS[image % 5].title()}" for image in images]
    write(folder / "domains.csv", "\n".join(["image_id,domain", *lines]))
    return folder


STREAMS = [
    ("vqacl", vqa_v2, "vqa_v2", 50),
    ("vqacl", partitions, "vqacl", 50),
    ("vqacl-groups", vqa_v2, "vqa_v2", None),
    ("vqacl-novel", vqa_v2, "vqa_v2", None),
    ("coco-domains", vqa_v2, "vqa_v2", None),
    ("coco-domains", tdiuc, "tdiuc", None),
    ("tdiuc-ls", tdiuc, "tdiuc", 50),
    ("tdiuc-ls", tdiuc_partitions, "tdiuc", 50),
    ("tdiuc-vs", tdiuc, "tdiuc", 120),
    *[
        (f"longtail-{name}-{order}", layout, source, 50)
        for order in ("ordered", "random")
        for name, layout, source in [
            ("vqa", vqa_v2, "vqa_v2"),
            ("vqa10", vqa_v2, "vqa_v2"),
            ("vqacp", vqa_cp, "vqa_v2"),
            ("tdiuc", tdiuc, "tdiuc"),
        ]
    ],
    ("gqa", gqa, "gqa", 50),
    ("vizwiz", vizwiz, "vizwiz", 50),
    ("vizwiz", vizwiz_converted, "vizwiz", 50),
    ("okvqa", okvqa, "okvqa", 50),
    ("vqa-rad", vqa_rad, "table", 40),
]


def build_preset(preset, layout, folder, common):
    layout(folder / "data")
    image_map = common / ("domains.csv" if preset == "tdiuc-vs" else "categories.json")
    values = resolve([preset], [])["stream"]
    stream = params(folder / "data", images=common / "images", image_map=image_map, **values)
    build_stream(stream, folder / "stream")
    assert image_map in source_paths(stream)
    return stream, read_record(folder / "stream/summary.json")


@pytest.mark.parametrize(("preset", "layout", "source", "rows"), STREAMS)
def test_a_preset_builds_its_stream(tmp_path, common, preset, layout, source, rows):
    stream, summary = build_preset(preset, layout, tmp_path, common)
    assert list(summary["tasks"]) == stream.tasks
    assert (summary["source"], summary["vqa_v2"]) == (source, source in ("vqa_v2", "vqacl"))
    assert read(tmp_path / "data").formats == [source]
    assert bool(summary["shared_images"]) == (layout is vqa_cp)
    assert any("cvqa's own" in line for line in summary["warnings"]) == (preset == "coco-domains")
    totals = [task["train"] + task["val"] + task["test"] for task in summary["tasks"].values()]
    assert rows is None or set(totals) == {rows}
    assert sum(totals) + sum(summary["left_out"].values()) == len(read(tmp_path / "data").records)


def test_every_preset_that_only_sets_the_stream_is_built_above():
    overlays = {name: resolve([name], []) for name in describe_presets()}
    streams = {name for name, overlay in overlays.items() if set(overlay) == {"stream"}}
    assert streams == {preset for preset, *_ in STREAMS}


def test_the_novel_group_is_only_tested_except_in_the_first_task(tmp_path, common):
    _, summary = build_preset("vqacl-novel", vqa_v2, tmp_path, common)
    withheld = {f"{coco_name(image)}.jpg" for image in range(100, 210) if image % 10 in (3, 9)}

    def fates(task):
        rows = read_table(tmp_path / f"stream/tasks/{task}.parquet").to_pylist()
        assert not any(row["novel"] for row in rows if row["image_name"] not in withheld)
        return [(row["split"], row["novel"]) for row in rows if row["image_name"] in withheld]

    assert fates("color") == [("test", True)] * 2
    assert ("train", False) in fates("recognition")
    assert summary["left_out"]["withheld object group 5"] == 8 * 9


def test_the_published_tables_are_whole():
    assert len(published.VQACL_TASK_OF_TYPE) == 65
    assert sorted(published.GROUP_OF_CATEGORY) == list(range(80))
    assert set(range(1, 91)) <= published.DOMAIN_OF_CATEGORY.keys()


def test_vqa_v2_is_known_when_copied_into_a_table(tmp_path):
    row = {"question": "Why?", "answer": "x", "question_type": "why"}
    assert read(write(tmp_path / "a.json", [row | {"image": coco_name(100)}])).vqa_v2
    assert not read(write(tmp_path / "a.json", [row | {"image": "mine.jpg"}])).vqa_v2


def test_either_file_of_a_pair_finds_the_other(tmp_path):
    tdiuc(tmp_path)
    for folder in ("Questions", "Annotations"):
        dataset = read(next((tmp_path / folder).glob("*val*")))
        assert sizes(dataset) == dict.fromkeys(published.TDIUC_TYPES, 10)
        assert dataset.records[0].source.image_roots == (tmp_path,)


def test_a_pair_that_does_not_match_lists_each_record(tmp_path):
    asked, notes = map(list, zip(*records("val", ["what"]), strict=True))
    notes[1]["image_id"] = 5
    notes[2] |= {"question_id": float(notes[2]["question_id"]), "image_id": "202"}
    questions = write(tmp_path / "questions.json", {"questions": asked[:-1]})
    with pytest.raises(CvqaError, match="Put its annotations file beside it"):
        read(questions)
    write(tmp_path / "annotations.json", {"annotations": [*notes[1:], notes[3]]})
    assert problems(read(questions)) == {
        1: "question_id '200000' is not in annotations.json",
        2: "is about image '201', but its annotation is about '5'",
        9: "question_id '209000' is not in questions.json",
        10: "repeats question_id '203000'",
    }
    write(tmp_path / "annotations.json", {"annotations": [{"question_id": 1}]})
    with pytest.raises(CvqaError, match="no question_id in common"):
        read(questions)


def test_coco_instances_give_each_image_its_largest_object(tmp_path):
    objects = [(1, 18, 50.0), (1, 1, 20.0), (2, 3, 1.0)]
    keys = ("image_id", "category_id", "area")
    instances = {"annotations": [dict(zip(keys, entry, strict=True)) for entry in objects]}
    assert read_image_map(write(tmp_path / "instances.json", instances)) == {"1": "18", "2": "3"}


def test_an_image_map_that_is_absent_partial_or_wrong(tmp_path):
    vqa_v2(tmp_path / "data", ["what"])

    def by_map(rule, text):
        return read(tmp_path / "data", task_from=rule, image_map=write(tmp_path / "m.csv", text))

    with pytest.raises(CvqaError, match=r"needs stream\.image_map"):
        read(tmp_path / "data", task_from="supercategory")
    dataset = by_map("object_group", "image,category_id\n100,7\n101,85\n")
    assert sizes(dataset) == {"g5": 1}
    assert dataset.log.left_out == {
        "category is in no object group": 1,
        "image not in stream.image_map": 48,
    }
    with pytest.raises(CvqaError, match="not a COCO category id"):
        by_map("supercategory", "image,domain\n100,food\n")
    with pytest.raises(CvqaError, match="two values"):
        by_map("image_map", f"image,domain\n100,food\n{coco_name(100)}.jpg,animal\n")
