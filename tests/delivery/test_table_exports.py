import re
import subprocess
import sys

import numpy as np
import onnx
import polars as pl
import pytest
from exported import (
    AWKWARD,
    AWKWARD_ACTIONS,
    PROBLEMS,
    RUNNERS,
    a_network,
    awkward_run,
    awkward_table,
    clinic,
    contexts,
    differences,
    fitted,
)

import evopolicy

formats = pytest.mark.parametrize("format", RUNNERS)


@formats
@pytest.mark.parametrize("problem", PROBLEMS)
def test_an_export_agrees_with_prescribe(problem, format, tmp_path):
    run = fitted(problem)
    table = contexts(10_000 if problem == "choice" else 1000, np.random.default_rng(1), strange=True)
    expected = run.prescribe(table, policy=a_network(run))
    path = evopolicy.export(run, tmp_path / "policy", format=format, policy=a_network(run))
    assert differences(expected, RUNNERS[format](path, table)).max() < 1e-5
    statuses = {"paper": 1, "choice": 2, "mixed": 2}.get(problem, 3)
    assert expected["prescribed_status"].n_unique() == statuses


@formats
@pytest.mark.parametrize("problem", ["choice", "mixed", "required"])
def test_exported_rules_agree_with_prescribe(problem, format, tmp_path):
    run, table = fitted(problem), contexts(1000, np.random.default_rng(1), strange=True)
    path = evopolicy.export(run, tmp_path / "policy", format=format, policy="rules")
    assert differences(run.prescribe(table, policy="rules"), RUNNERS[format](path, table)).max() < 1e-5


RULES = """
IF ward IN ('North', 'Gen\u00e8ve') AND insured = true THEN dose = 0.3, visits = 3, level = 4, route = 'Oral'
ELSE IF score IS NULL THEN dose = 100, visits = 0, level = 1, route = 'Drip'
ELSE IF area^2 > 3 * age + 5 AND seen >= '2023-01-01' THEN dose = 250.1, visits = 9, level = 2.5, route = 'Patch'
ELSE IF ward != 'South East' THEN dose = 7 * age - 90.5, visits = 0.5 * area + 1, level = 1, route = 'Oral'
OTHERWISE dose = 0, visits = 1, level = 1, route = 'Patch'
"""


@formats
@pytest.mark.parametrize("problem", ["mixed", "required", "mixture"])
def test_rules_agree_with_prescribe(problem, format, tmp_path):
    """Hand-written rules, and those that the fit offered."""
    run, table = fitted(problem), contexts(500, np.random.default_rng(1), strange=True)
    (tmp_path / "mine.rules").write_text(RULES, "utf-8")
    policy = run.summary["rules"]["policy"] if problem == "mixture" else str(tmp_path / "mine.rules")
    path = evopolicy.export(run, tmp_path / "policy", format=format, policy=policy)
    assert differences(run.prescribe(table, policy=policy), RUNNERS[format](path, table)).max() < 1e-9


def test_sql_keeps_the_rows_and_adds_what_prescribe_adds(tmp_path):
    run = fitted("required")
    table = contexts(300, np.random.default_rng(2), strange=True).with_columns(id=7, given=8, v1=1, key=2)
    actual = RUNNERS["sql"](evopolicy.export(run, tmp_path / "p.sql", policy=a_network(run)), table)
    expected = run.prescribe(table, policy=a_network(run))
    assert actual.columns == expected.columns
    assert actual[table.columns].equals(table)
    assert actual["prescribed_visits"].dtype == pl.Int64


def test_onnx_is_valid_and_takes_one_row_or_none(tmp_path):
    run = fitted("mixture")
    path = evopolicy.export(run, tmp_path / "p.onnx", policy=a_network(run))
    onnx.checker.check_model(path, full_check=True)
    table = contexts(1, np.random.default_rng(3), strange=False)
    assert differences(run.prescribe(table, policy=a_network(run)), RUNNERS["onnx"](path, table)).max() < 1e-5
    assert RUNNERS["onnx"](path, table.clear()).is_empty()


@formats
def test_names_and_labels_stay_text(format, tmp_path):
    run, table = awkward_run(), awkward_table(300, seed=1)
    actual = RUNNERS[format](evopolicy.export(run, tmp_path / "policy", format=format), table)
    assert differences(run.prescribe(table), actual).max() == 0
    assert set(actual[f"prescribed_{AWKWARD['action']}"]) == set(AWKWARD_ACTIONS)


@pytest.mark.parametrize("format", ["python", "sql"])
def test_an_export_holds_no_training_rows(format, tmp_path):
    run, table = fitted("mixed"), clinic(1500, np.random.default_rng(0))
    text = evopolicy.export(run, tmp_path / "policy", format=format, policy=a_network(run)).read_text("utf-8")
    numbers = {f"{float(number):.10g}" for number in re.findall(r"\d+\.\d+", text)}
    assert len(numbers) > 500
    for column in ("score", "area", "health"):
        assert not numbers & {f"{abs(cell):.10g}" for cell in table[column] if cell != -99}


def test_python_names_a_missing_column_and_an_unreadable_cell(tmp_path):
    module = {}
    exec(evopolicy.export(fitted("choice"), tmp_path / "p.py").read_text("utf-8"), module)
    row = contexts(1, np.random.default_rng(0), strange=False).row(0, named=True)
    assert list(module["prescribe"](row)) == ["route"]
    assert module["prescribe"]({name.upper(): cell for name, cell in row.items()}) == module["prescribe"](row)
    with pytest.raises(KeyError, match="'age'"):
        module["prescribe"]({name: cell for name, cell in row.items() if name != "age"})
    with pytest.raises(ValueError, match="'age' holds 'old'"):
        module["prescribe"](row | {"age": "old"})


def test_refusals(tmp_path):
    run = fitted("choice")
    (tmp_path / "mine.py").write_text("mine")
    for name, options, message in [
        ("mine.py", {}, "already exists"),
        ("p.txt", {}, "Add --format"),
        ("p.txt", {"format": "pyton"}, "Did you mean 'python'"),
        ("p.py", {"policy": "p999"}, "no policy 'p999'"),
    ]:
        with pytest.raises(evopolicy.InputError, match=message):
            evopolicy.export(run, tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_command_writes_what_the_function_writes(tmp_path):
    fitted("choice").save(tmp_path / "run")
    command = ["export", tmp_path / "run", "--format", "sql", "--out", tmp_path / "a.sql"]
    subprocess.run([sys.executable, "-m", "evopolicy", *command], check=True)
    assert (tmp_path / "a.sql").read_bytes() == evopolicy.export(
        fitted("choice"), tmp_path / "b.sql"
    ).read_bytes()
