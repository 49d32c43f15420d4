import json

import numpy as np
import pytest

import evopolicy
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


@pytest.mark.parametrize(
    "theirs",
    [
        {"run.json": '{"lr": 0.1}'},
        {"run.json": '{"format": 1, "files": ["model.pt"]}'},
        {"run.json": "[1, 2]"},
        {"run.json": "lr = 0.1"},
        {"unfinished.zip": ""},
    ],
)
def test_another_program_s_run_is_never_replaced(tmp_path, theirs):
    theirs = theirs | {"summary.json": '{"loss": 0.2}'}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="not a run"):
        evopolicy.fit("none.csv", out=tmp_path, overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == theirs


def test_a_run_with_a_damaged_manifest_can_be_replaced(run):
    (run / "run.json").write_text('{"form')
    write_run(run, {"kind": "other"}, {}, overwrite=True)
    assert read_summary(run)["kind"] == "other"


def test_replaced_files_keep_their_mode(run, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    for path in (private := [tmp_path / "out.csv", run / "part.json", run / "summary.json"]):
        path.chmod(0o600)
    write_run(run, {"kind": "table"}, {"part": PART}, overwrite=True)
    with staged(tmp_path / "out.csv") as draft:
        draft.write_text("new")
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600] * 3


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
