import json
import shutil
import subprocess
import sys
import time
import zipfile

import pytest
from builders import DOSING, MAILING, dosing, mailing
from results import files_in, result_of
from studies import epidemics

import evopolicy
from evopolicy import InputError
from evopolicy.studies import covid, landuse

QUICK = {"predictor": "linear", "conditions": 0, "population": 16}
SLOPE = "def slope(policy):\n    return -abs(float(policy.act([1.0])[0]) - 3)\n"


@pytest.mark.parametrize(
    "options",
    [
        {"task": "dpnv", "generations": 60, "seed": 3},
        {"task": "snake", "target": 500, "generations": 90, "steps": 100},
        {"task": "xor", "generations": 30, "preset": "paper", "minimize_size": True},
        {"task": "gym:Pendulum-v1", "generations": 8, "steps": 10, "threads": 1, "confirmations": 3},
    ],
    ids=lambda options: options["task"],
)
def test_evolve_ends_as_if_it_had_never_stopped(tmp_path, cut_off, options):
    whole = evopolicy.evolve(out=tmp_path / "whole", **options)
    third = whole.summary["generations"] // 3
    cut_off(third, evopolicy.evolve, out=tmp_path / "cut", **options)
    cut_off(third, evopolicy.resume, tmp_path / "cut")
    with pytest.raises(InputError, match="not finished"):
        evopolicy.load(tmp_path / "cut")
    evopolicy.resume(tmp_path / "cut")
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")


@pytest.mark.parametrize("genome", ["dense", "graph", "rules"])
def test_fit_ends_as_if_it_had_never_stopped(tmp_path, cut_off, genome):
    dosing(1000).write_csv(table := tmp_path / "past.csv")
    options = DOSING | QUICK | {"genome": genome, "conditions": 3, "generations": 8}
    evopolicy.fit(table, out=tmp_path / "whole", **options)
    cut_off(4, evopolicy.fit, table, out=tmp_path / "cut", **options)
    evopolicy.resume(tmp_path / "cut")
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")


def test_update_ends_as_if_it_had_never_stopped(tmp_path, cut_off):
    evopolicy.fit(mailing(600), out=tmp_path / "old", generations=5, **MAILING, **QUICK)
    given = (tmp_path / "old", mailing(600, seed=1))
    evopolicy.update(*given, out=tmp_path / "whole", randomized=True)
    cut_off(3, evopolicy.update, *given, out=tmp_path / "cut", randomized=True)
    evopolicy.resume(tmp_path / "cut", table=given[1])
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")


def test_learn_ends_as_if_it_had_never_stopped_and_takes_more_episodes(tmp_path, cut_off):
    options = {"episodes": 7, "generations": 3, "steps": 30, "target": 1000}
    evopolicy.learn("cartpole", tmp_path / "whole", **options)
    cut_off(7, evopolicy.learn, "cartpole", tmp_path / "cut", **options)
    first = evopolicy.resume(tmp_path / "cut").summary["learning"]
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")
    longer = evopolicy.resume(tmp_path / "cut", episodes=10).summary
    assert (longer["episodes"], longer["learning"]["history"][:7]) == (10, first["history"])
    assert longer["learning"]["rounds"] > first["rounds"]


def test_the_covid_study_goes_on_in_its_second_search(tmp_path, cut_off):
    tables = {"populations": epidemics.populations()}
    options = {"until": epidemics.UNTIL, "population": 8, "generations": 3, **tables}
    covid.fit(epidemics.oxford(), out=tmp_path / "whole", **options)
    cut_off(6, covid.fit, epidemics.oxford(), out=tmp_path / "cut", **options)
    evopolicy.resume(tmp_path / "cut", table=epidemics.oxford(), **tables)
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")


def test_the_land_use_study_goes_on(tmp_path, cut_off):
    landuse.simulate(cells=30).write_parquet(table := tmp_path / "land.parquet")
    options = {"population": 8, "generations": 3, "sample": 1000}
    landuse.fit(table, out=tmp_path / "whole", **options)
    cut_off(2, landuse.fit, table, out=tmp_path / "cut", **options)
    evopolicy.resume(tmp_path / "cut")
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")


def test_a_killed_process_is_resumed_and_holds_its_folder_until_then(tmp_path, command):
    (task := tmp_path / "slow.py").write_text(
        f"import os, time\n{SLOPE}\ndef slow(policy):\n"
        "    time.sleep(float(os.environ.get('PAUSE', 0)))\n    return slope(policy)\n"
    )
    words = ["evolve", f"{task}:slow", "--inputs", "1", "--outputs", "1", "--generations", "200", "--out"]
    assert command(*words, tmp_path / "whole")[0] == 0
    cut = tmp_path / "cut"
    child = subprocess.Popen(["env", "PAUSE=0.01", sys.executable, "-m", "evopolicy", *words, cut])
    try:
        while not ((cut / "unfinished.zip").exists() and (cut / "unfinished.zip").stat().st_size > 2000):
            assert child.poll() is None
            time.sleep(0.05)
        for rival in ([*words, cut, "--overwrite"], ["resume", cut]):
            status, said = command(*rival)
            assert (status, "Another evopolicy command is working on" in said) == (2, True)
    finally:
        child.kill()
        child.wait()
    assert "holds an unfinished run" in command(*words, cut)[1]
    assert "Give it again with --task" in command("resume", cut)[1]
    assert command("resume", cut, "--task", f"{task}:slow")[0] == 0
    assert result_of(cut) == result_of(tmp_path / "whole")


def test_after_ctrl_c_the_run_is_usable_and_goes_on(tmp_path, cut_off):
    evopolicy.evolve("snake", tmp_path / "whole", target=500, generations=12)
    cut_off(
        5, evopolicy.evolve, "snake", tmp_path / "cut", target=500, generations=12, ending=KeyboardInterrupt
    )
    early = evopolicy.load(tmp_path / "cut")
    assert (early.summary["stopped"], early.summary["generations"]) == ("interrupted", 4)
    assert early.policy().act(early.policies.coding.observations.example()) in range(3)
    evopolicy.resume(tmp_path / "cut")
    assert result_of(tmp_path / "cut") == result_of(tmp_path / "whole")


def test_an_extended_run_is_the_run_with_that_budget(tmp_path):
    evopolicy.evolve("snake", tmp_path / "long", target=500, generations=20)
    evopolicy.evolve("snake", tmp_path / "short", target=500, generations=8)
    before = files_in(tmp_path / "short")
    for budget in ({}, {"generations": 8}):
        evopolicy.resume(tmp_path / "short", **budget)
        assert files_in(tmp_path / "short") == before
    evopolicy.resume(tmp_path / "short", generations=20)
    assert result_of(tmp_path / "short") == result_of(tmp_path / "long")
    more = evopolicy.resume(tmp_path / "short", seconds=0.05).summary
    assert more["generations"] > 20


def test_extending_a_table_run_counts_the_test_rows_again(tmp_path):
    (project := tmp_path / "project").mkdir()
    mailing(600).write_csv(project / "past.csv")
    evopolicy.fit(project / "past.csv", out=tmp_path / "long", generations=6, **MAILING, **QUICK)
    evopolicy.fit(project / "past.csv", out=project / "run", generations=3, **MAILING, **QUICK)
    moved = project.rename(tmp_path / "moved") / "run"
    summary = evopolicy.resume(moved, generations=6).summary
    assert (summary["test_openings"], "2 times" in summary["warnings"][-1]) == (2, True)
    apart = ("test_openings", "warnings")
    assert result_of(moved, apart) == result_of(tmp_path / "long", apart)


def test_other_rows_are_refused(tmp_path, cut_off):
    rows, table = mailing(300), tmp_path / "past.csv"
    rows.write_csv(table)
    for name, given in (("file", table), ("polars", rows), ("pandas", rows.to_pandas())):
        cut_off(0, evopolicy.fit, given, out=tmp_path / name, generations=2, **MAILING, **QUICK)
    with pytest.raises(InputError, match="Give it again with --table"):
        evopolicy.resume(tmp_path / "polars")
    for name, other in (("polars", rows.reverse()), ("pandas", rows.reverse().to_pandas())):
        with pytest.raises(InputError, match="not what the run was made from"):
            evopolicy.resume(tmp_path / name, table=other)
    kept = table.rename(tmp_path / "kept.csv")
    with pytest.raises(InputError, match="is gone"):
        evopolicy.resume(tmp_path / "file")
    rows[1:].write_csv(table)
    with pytest.raises(InputError, match="has changed since"):
        evopolicy.resume(tmp_path / "file")
    assert evopolicy.resume(tmp_path / "file", table=kept).summary["rows"]["used"] == 300


def test_changed_code_is_taken_only_when_asked(tmp_path, cut_off):
    (file := tmp_path / "mine.py").write_text(SLOPE)
    cut_off(2, evopolicy.evolve, f"{file}:slope", tmp_path / "run", inputs=1, outputs=1, generations=4)
    file.write_text(f"{SLOPE}other = slope\n")
    with pytest.raises(InputError, match="other is not what the run was made from"):
        evopolicy.resume(tmp_path / "run", task=f"{file}:other", changed_code=True)
    with pytest.raises(InputError, match="--changed-code"):
        evopolicy.resume(tmp_path / "run", task=f"{file}:slope")
    assert (
        evopolicy.resume(tmp_path / "run", task=f"{file}:slope", changed_code=True).summary["generations"]
        == 4
    )


@pytest.mark.parametrize("named", ["{folder}/planted.py:task", "gym:planted:Task-v0"])
@pytest.mark.parametrize("kind", ["word", "file", "setting"])
def test_a_checkpoint_cannot_choose_code_to_run(tmp_path, cut_off, monkeypatch, named, kind):
    run, named = tmp_path / "run", named.format(folder=tmp_path)
    cut_off(0, evopolicy.evolve, "xor", run)
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "planted.py:task").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(run / "unfinished.zip") as archive:
        request = json.loads(archive.read("request.json"))
    if kind == "setting":
        request |= {"inputs": {}, "settings": {"task": named}}
    else:
        request["inputs"]["task"]["items"]["0"] |= {"kind": kind, "name": named}
    with zipfile.ZipFile(run / "unfinished.zip", "w") as archive:
        archive.writestr("request.json", json.dumps(request))
    with pytest.raises(InputError):
        evopolicy.resume(run)
    assert not (tmp_path / "ran").exists()


def test_a_run_saved_from_python_has_nothing_to_resume(tmp_path):
    evopolicy.evolve("xor", tmp_path / "run", generations=2)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    evopolicy.evolve("xor", generations=3).save(tmp_path / "copy", overwrite=True)
    with pytest.raises(InputError, match=r"no checkpoint\.zip"):
        evopolicy.resume(tmp_path / "copy", generations=5)


def test_ask_and_tell_goes_on_another_day(tmp_path):
    def told(search, generations):
        for _ in range(generations):
            search.tell([-abs(policy.act([1.0])[0] - 3) for policy in search.ask()])
        return search

    whole, half = (told(evopolicy.Evolution(1, 1, seed=2, population=9), count) for count in (8, 4))
    half.ask()
    half.save(tmp_path / "search")
    assert (
        told(evopolicy.Evolution.open(tmp_path / "search"), 4).result().network() == whole.result().network()
    )
