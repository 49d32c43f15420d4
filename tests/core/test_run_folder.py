import json

import numpy as np
import pytest

from evopolicy import InputError, load
from evopolicy.runs.files import staged
from evopolicy.runs.folder import read_part, read_summary, write_run
from evopolicy.runs.record import Array, Record


class Part(Record):
    values: Array
    bound: float


PART = Part(values=np.arange(6.0).reshape(2, 3).T, bound=np.inf)


@pytest.fixture
def run(tmp_path):
    write_run(tmp_path / "run", {"kind": "table"}, {"part": PART})
    return tmp_path / "run"


def test_a_part_comes_back_whole(run):
    part = read_part(run, "part", Part)
    assert (part.values.tolist(), part.bound) == ([[0, 3], [1, 4], [2, 5]], np.inf)


def test_a_run_is_only_replaced_when_asked_and_foreign_files_stay(run):
    (run / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write_run(run, {"kind": "other"}, {})
    write_run(run, {"kind": "other"}, {}, overwrite=True)
    assert read_summary(run)["kind"] == "other"
    assert sorted(path.name for path in run.iterdir()) == [".lock", "notes.txt", "run.json", "summary.json"]


def test_a_folder_that_is_no_run_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="not a run"):
        write_run(tmp_path, {}, {}, overwrite=True)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match="No space left"), staged(tmp_path / "out.csv") as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


@pytest.mark.parametrize("name", ["part.json", "part.safetensors"])
def test_a_truncated_part_is_reported(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:20])
    with pytest.raises(InputError, match="damaged"):
        read_part(run, "part", Part)


def test_a_newer_format_is_refused(run):
    (run / "summary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load(run)
