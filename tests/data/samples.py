"""Small generated data files, and short ways to read them."""

import csv
import io
import json
import struct
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cvqa.data.dataset import load_dataset
from cvqa.data.params import StreamParams
from cvqa.data.stream import build_stream

HEADER = "image,question,answer,task\n"
DICOM = bytes(128) + b"DICM"


def png(number):
    """A PNG of one pixel, different for each number and the same under any Pillow."""

    def chunk(body):
        return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)

    head = b"IHDR" + (1).to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0])
    pixels = b"IDAT" + zlib.compress(b"\0" + number.to_bytes(3), level=0)
    return b"\x89PNG\r\n\x1a\n" + chunk(head) + chunk(pixels) + chunk(b"IEND")


def tiff(samples, *, colour=True, planar=False, deflate=False, order="<"):
    """A TIFF of an array (rows, columns, bands), in layouts that Pillow cannot write."""
    height, width, bands = samples.shape
    stored = samples.astype(samples.dtype.newbyteorder(order))
    strips = [plane.tobytes() for plane in (stored.transpose(2, 0, 1) if planar else [stored])]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    sizes = [len(strip) for strip in strips]
    tags = {
        256: [width],
        257: [height],
        258: [8 * samples.itemsize] * bands,
        259: [8 if deflate else 1],
        262: [2 if colour else 1],
        273: [8 + sum(sizes[:place]) for place in range(len(sizes))],
        277: [bands],
        279: sizes,
        284: [2 if planar else 1],
        338: [2] * (bands - 3) if colour else [0] * (bands - 1),
        339: [3 if samples.dtype.kind == "f" else 1] * bands,
    }
    body, entries = b"".join(strips), []
    for tag, values in tags.items():
        if len(values) > 1:
            entries.append(struct.pack(f"{order}HHII", tag, 4, len(values), 8 + len(body)))
            body += struct.pack(f"{order}{len(values)}I", *values)
        elif values:
            entries.append(struct.pack(f"{order}HHII", tag, 4, 1, *values))
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes | str):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_images(folder, names):
    for number, name in enumerate(names):
        write(folder / name, png(number))


def csv_text(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def table(tasks=("color", "count"), images=30):
    """One question for each task about each image."""
    return [
        {"image": f"{n}.png", "question": f"{task} of {n}?", "answer": str(n % 4), "task": task}
        for task in tasks
        for n in range(images)
    ]


def write_table(folder, rows, name="questions.csv"):
    """Write the rows, with the thirty images that `table` names."""
    write_images(folder / "images", [f"{number}.png" for number in range(30)])
    return write(folder / name, csv_text(rows))


def params(data, **values):
    paths = [str(path) for path in data] if isinstance(data, list) else str(data)
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in values.items()}
    return StreamParams(data=paths, **plain)


def read(data, **values):
    """Read without opening images."""
    return load_dataset(params(data, **values), values.get("tasks"), Path(), open_images=False)


def content(dataset):
    assert dataset.log.problems == []
    return [
        (name, record.image_name, record.question, record.answers)
        for name, task in dataset.tasks.items()
        for record in task.records
    ]


def sizes(dataset):
    return {name: len(task.records) for name, task in dataset.tasks.items()}


def problems(dataset):
    return {problem.row: problem.cause for problem in dataset.log.problems}


def build(data, folder, tasks=("color", "count"), **values):
    """Build a stream, and return the bytes of each task's file."""
    build_stream(params(data, tasks=list(tasks), **values), folder)
    return {path.stem: path.read_bytes() for path in (folder / "tasks").iterdir()}


def warnings(path, **values):
    return "\n".join(read(path, **values).log.warnings)


def save(path, rows):
    if path.suffix == ".parquet":
        fields = pa.array(rows)  # Unlike from_pylist, it looks at every row for the keys.
        pq.write_table(pa.Table.from_struct_array(fields), path)
        return path
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    return write(path, lines if path.suffix == ".jsonl" else rows)


def rows_of(dataset):
    return [(record.image_name, record.question, record.answers) for record in dataset.records]
