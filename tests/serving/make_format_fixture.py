"""Write format_1/, a tiny saved model that every later cvqa must load, and its answers.

From the repository's root: `python -m tests.serving.make_format_fixture`. Once a format has been
released its folder is never made again; a new format gets a folder of its own.
"""

import os
import tempfile
from dataclasses import asdict
from pathlib import Path

import cvqa
from cvqa.files import FORMAT_VERSION, atomic, copy, write_json, write_text
from cvqa.project import layout
from cvqa.project.create import create_project
from cvqa.project.presets import resolve
from cvqa.project.stages import run_pipeline
from cvqa.serving.export import export_model
from tests.serving.support import held_out

# Every optional part of the format is switched on.
SETTINGS = [
    "stream.tasks=[exist, color, count]",
    "router.inputs=[question, fused]",
    "aggregate={top_k: 2, scaling: vector}",
    "abstain={risk: 0.9, delta: 0.5}",
]
MAX_FILE_BYTES = 500_000
MIN_LEAD = 0.02  # Rounding on another processor could decide a closer race differently.


def write_fixture(project: Path, folder: Path) -> None:
    export_model(project / layout.MODEL, folder / "model", True, {})
    model, expected = cvqa.load(folder / "model", device="cpu"), []
    for number, (image, question) in enumerate(held_out(project)[1][::8]):
        reply = model.ask(image, question)
        if reply.confidence - reply.alternatives[0].confidence < MIN_LEAD:
            continue
        copy(image, folder / (name := f"{number}{image.suffix}"))
        expected.append({"image": name, "question": question, **asdict(reply)})
    write_json(folder / "expected.json", expected)
    write_text(folder / ".gitattributes", "# Other line ends would break the checksums.\n* -text\n")
    if large := [path for path in folder.rglob("*") if path.stat().st_size >= MAX_FILE_BYTES]:
        raise SystemExit(f"{large[0].name} is too large to keep in Git.")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CVQA_CACHE"] = str(Path(scratch, "store"))
        project = Path(scratch, "project")
        create_project(project, resolve(["smoke"], SETTINGS))
        run_pipeline(project, last="model")
        with atomic(Path(__file__).parent / f"format_{FORMAT_VERSION}") as folder:
            write_fixture(project, folder)


if __name__ == "__main__":
    main()
