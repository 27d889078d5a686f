import pyarrow as pa

from cvqa.data.rows import read_rule
from cvqa.storage.parquet import write_table


def test_a_task_file_has_the_rule_that_it_names_or_else_the_one_for_its_rows(tmp_path):
    def rule(train, test, **notes):
        rows = pa.table({"answers": [["2"] * train, ["2"] * test], "split": ["train", "test"]})
        write_table(tmp_path / "task.parquet", rows, **notes)
        return read_rule(tmp_path / "task.parquet").name

    assert rule(10, 10, scoring="anls") == "anls"
    # Test rows have no say.
    assert (rule(10, 1), rule(1, 10)) == ("official", "plain")
