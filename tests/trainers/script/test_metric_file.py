import json
import os

import pytest

from depthsweep import Failed
from depthsweep.trainers.script.metric_file import MetricFile
from depthsweep.trainers.script.metric_tables import read_table


@pytest.mark.parametrize(
    "text",
    [
        '{"val_loss": 2}\n{"loss": 9}\n{"val_loss": 1}\n',
        '{\n "val_loss": 2\n}{\n "val_loss": 1\n}',
        '[{"val_loss": 2}, {"val_loss": "1"}]',
        '{"val_loss": [2, 1], "loss": [5, 4, 3], "hidden": [64]}',
        '{"history": {"val_loss": [2, 1]}, "config": {"val_loss": 7}}',
        '{"max_steps": 9, "log_history": [{"loss": 3}, {"val_loss": 2}, {"val_loss": 1}]}',
        '{"train": [{"loss": 5}], "val": [{"loss": 2}, {"loss": 1}]}',
        '{"9": {"val_loss": 2}, "10": {"val_loss": 1}}',
        '{"val_loss": {"0": 2, "1": 1}}',
        '{"metrics": {"val_loss": 2}}\n{"metrics": {"val_loss": 1}}',
        "epoch,val_loss,loss\r\n0,,9\r\n0,2,\r\nepoch,val_loss,loss\r\n1,1,",
        "   epoch,   val/loss\n       0,          2\n       1,          1\n",
        ",Val Loss\n0,tensor(2.)\n1,tensor(1.)\n",
        "epoch\tval_loss\n0\t2\n1\t1\n",
        "epoch;val_loss\n0;2,0\n1;1,0\n",
        "epoch val_loss\n0 2\n1 1\n",
        "val_loss\n2\n1\n",
    ],
)
def test_a_history_is_read_in_any_shape(text):
    rows, summary = read_table(text, ["val_loss"], ["val_loss"], is_whole=True)
    assert ([row["val_loss"] for row in rows if "val_loss" in row], summary) == ([2, 1], {})


@pytest.mark.parametrize(
    "text",
    [
        '{"val": {"loss": 1}, "acc": 2, "args": {"lr": 3}, "hidden": [64, 64], "ok": true}',
        "metric,value\nval_loss,1\nacc,2\n",
        "val_loss,1\nacc,2\n",
    ],
)
def test_one_result_is_one_row(text):
    assert read_table(text, ["val_loss"], ["val_loss"], True).rows == [{"val_loss": 1, "acc": 2}]


def rows(*values):
    return "".join(json.dumps({"val_loss": value}) + "\n" for value in values)


@pytest.fixture
def follow(tmp_path):
    """Gives the values that are heard as the file takes each text in turn."""

    def follow(before, *texts, name="m.json", restored=False):
        (path := tmp_path / "runs" / "m.json").parent.mkdir(exist_ok=True)
        if before is not None:
            path.write_text(before)
            os.utime(path, (1, 1))
        file = MetricFile(path.parent, name, ["val_loss"], (), [str(path)] * restored)
        heard = []
        for count, text in enumerate(texts, 2):
            path.write_text(text)
            os.utime(path, (count, count))
            heard += file.news(at_once=True)
        heard += file.news(has_ended=True)
        return [one.values["val_loss"] for one in heard] or file.why_no_goal("val_loss")

    return follow


@pytest.mark.parametrize(
    ("before", "texts", "values"),
    [
        (None, [rows(3), rows(3) + '{"val_lo', rows(3, 2, 1)], [3, 2, 1]),
        (None, ["val_loss\n3\n2", "val_loss\n3\n25"], [3, 25]),
        (None, [rows(3), "", "{", rows(2)], [3, 2]),
        (None, ['{"val_loss": [3]}', '{"val_loss": [3, 2], "acc": [1, 1]}'], [3, 2]),
        (rows(9, 8), [rows(9, 8, 3), rows(9, 8, 3, 2)], [3, 2]),
        (rows(9, 8), [rows(9), rows(9, 8), rows(9, 8, 7)], [9, 8, 7]),
        (rows(9, 8), [rows(9, 8), rows(9, 8, 3)], [3]),
        (rows(9), [rows(9)], [9]),
    ],
)
def test_only_what_this_run_writes_is_heard_and_only_once(follow, before, texts, values):
    assert follow(before, *texts) == values


@pytest.mark.parametrize("texts", [[rows(9, 8, 7)], [rows(9), rows(9, 8), rows(9, 8, 7)]])
def test_restored_rows_are_not_new(follow, texts):
    assert follow(rows(9, 8), *texts, restored=True) == [7]


def test_a_star_finds_the_file(follow):
    assert follow(None, rows(1), name="**/*.json") == [1]


def test_a_file_with_no_result_says_why(follow):
    assert follow(None) == "the script wrote no m.json, which metric.file names"
    assert follow(rows(9)).endswith("the one in the project is from an earlier run")
    with pytest.raises(Failed, match=r"metric\.file m\.json cannot be read: Expecting"):
        follow(None, "{'val_loss': 1}")
