import json
import subprocess
import sys
import tomllib

import polars as pl
import pytest
from builders import mailing

import evopolicy


def command(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, "-m", "evopolicy", *arguments], cwd=cwd, capture_output=True, text=True
    )


def test_init_fit_and_prescribe(tmp_path):
    mailing().rename({"town": "[red]town"}).write_csv(tmp_path / "past.csv")
    assert command("init", "past.csv", cwd=tmp_path).returncode == 0
    spec = tmp_path / "problem.toml"
    edited = spec.read_text().replace('# "x"', '"x"').replace('# "[red]town"', '"[red]town"')
    spec.write_text(edited.replace("action = []", 'action = ["mail"]').replace("# randomized", "randomized"))

    fitted = command(
        "fit", "past.csv", "--spec", "problem.toml", "--maximize", "sales", "--out", "my run", cwd=tmp_path
    )
    assert "Action mail: a choice of Mail, None" in fitted.stderr
    assert "Verdict: better." in fitted.stdout
    assert "evopolicy prescribe 'my run'" in fitted.stdout
    summary = json.loads((tmp_path / "my run" / "summary.json").read_text())
    assert (summary["format"], set(summary["policies"][0]["gain"]["sales"])) == (1, {"value", "low", "high"})

    assert command("prescribe", "my run", "past.csv", "--out", "new.parquet", cwd=tmp_path).returncode == 0
    rows = pl.read_parquet(tmp_path / "new.parquet")
    assert ((rows["prescribed_mail"] == "Mail") == (rows["x"].cast(float) > 0)).mean() > 0.95


def test_bad_input_exits_with_2_and_writes_nothing(tmp_path):
    mailing(100).write_csv(tmp_path / "past.csv")
    result = command(
        "fit",
        "past.csv",
        "--context",
        "twon",
        "--action",
        "mail",
        "--maximize",
        "sales",
        "--out",
        "run",
        cwd=tmp_path,
    )
    assert (result.returncode, result.stderr) == (
        2,
        "Error: There is no column 'twon'. Did you mean 'town'?\n",
    )
    assert not (tmp_path / "run").exists()


def test_a_broken_spec_is_reported_with_its_line(tmp_path):
    (tmp_path / "p.toml").write_text('action = ["a"]\ncontext = [x]')
    with pytest.raises(evopolicy.InputError, match="line 2"):
        evopolicy.fit(mailing(), spec=tmp_path / "p.toml")


def test_names_stay_comments_in_the_template(tmp_path):
    path = evopolicy.init(pl.DataFrame({'a"\naction = 1': ["x\nlimit = 2", "y"]}), out=tmp_path / "p.toml")
    assert tomllib.loads(path.read_text()) == {"context": [], "action": [], "maximize": [], "minimize": []}


def test_help_loads_no_numerical_library():
    probe = "import sys, evopolicy.cli.main; print({'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


def test_the_demo_shows_a_true_gain_inside_its_interval(tmp_path):
    shown = command("demo", "--out", str(tmp_path / "run")).stdout
    run = evopolicy.load(tmp_path / "run")
    truth = run.summary["true_gain"]["revenue"]
    gain = next(each for each in run.summary["policies"] if each["id"] == run.recommended)["gain"]["revenue"]
    assert 0 < gain["low"] < truth < gain["high"]
    assert f"{truth:+.3g}" in shown.partition("simulated")[2]
