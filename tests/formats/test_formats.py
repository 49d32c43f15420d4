import json
import shutil

import pytest
from builders import mailing
from formats.saved import HERE, answers_of

import evopolicy
from evopolicy.runs.folder import FORMAT

RUNS = sorted(path.parent for path in HERE.glob("*/*/summary.json"))


def test_the_present_format_has_a_run_of_each_kind():
    kinds = {json.loads(path.read_text())["kind"] for path in HERE.glob(f"{FORMAT}/*/summary.json")}
    assert kinds == {"table", "task", "learner", "evolution", "covid", "landuse"}


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_saved_run_opens_whole_and_answers_as_it_did(folder, tmp_path):
    expected = json.loads((folder.parent / "answers.json").read_text())[folder.name]
    assert answers_of(folder) == [
        pytest.approx(one, rel=1e-3, abs=1e-4) if isinstance(one, float) else one for one in expected
    ]
    if folder.name not in ("learner", "evolution"):
        evopolicy.load(folder).save(tmp_path / folder.name)  # reads every part, and draws the report
        assert {path.name for path in folder.iterdir() if path.suffix != ".zip"} <= {
            path.name for path in (tmp_path / folder.name).iterdir()
        }


@pytest.mark.parametrize("home", {folder.parent for folder in RUNS}, ids=lambda home: home.name)
def test_saved_runs_can_be_extended_and_updated(home, tmp_path):
    copy = shutil.copytree(home, tmp_path / "copy")
    assert evopolicy.update(copy / "dense", mailing(200, seed=1)).summary["update"]["batches"] == [200, 200]
    for name in ("dense", "evolve"):
        assert evopolicy.resume(copy / name, generations=5).summary["generations"] == 5
