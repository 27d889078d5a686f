"""Train one baseline over the stream, from the last step that the store holds."""

from cvqa.pipeline.project import Project
from cvqa.storage import layout
from cvqa.storage.files import read_record, write_record
from cvqa.storage.parquet import write_table


def main(name: str) -> None:
    inputs = read_record(layout.inputs_file(f"baselines/{name}"))
    run = Project().baseline(inputs["plan"], inputs["tasks"])
    write_table(layout.baseline_predictions(name), run.predictions(), tasks=run.names)
    write_record(layout.baseline_record(name), run.record())
    print(f"{name}: trained {run.steps_trained} of {run.steps} steps.")
