"""Input just past each limit on its size is refused, and the message gives the limit."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from builders import MAILING, decisions_of, mailing, open_harness
from exported import contexts, fitted
from gymnasium.spaces import Box
from studies import epidemics

import evopolicy
from evopolicy import InputError
from evopolicy.exports.onnx import _like
from evopolicy.judges.episodes import calibrate
from evopolicy.results.expert_sources import find_sources
from evopolicy.studies import covid, landuse
from evopolicy.studies.covid.fitting import _expert_plans
from evopolicy.studies.covid.oxford import read_history, read_prescriptions
from evopolicy.tables.expressions import parse
from evopolicy.tables.files import read_table, write_table


def wide(columns):
    return pl.DataFrame(np.arange(40.0)[:, None] + np.zeros(columns), [f"c{n}" for n in range(columns)])


def test_columns_in_a_file(tmp_path):
    wide(10_000).head(2).write_csv(tmp_path / "a.csv")
    assert read_table(tmp_path / "a.csv").shape == (2, 10_000)
    (tmp_path / "a.csv").write_text("a," * 10_000 + "b\n1\n")
    for table in (tmp_path / "a.csv", wide(10_001)):
        with pytest.raises(InputError, match="10,001 columns; the limit is 10,000"):
            read_table(table)


@pytest.mark.parametrize(("role", "most"), [("context", 1000), ("action", 32), ("maximize", 4)])
def test_columns_in_a_role(role, most):
    table = wide(most + 1)
    with pytest.raises(InputError, match=f"Give 1 to {most:,}"):
        decisions_of(mailing(40).hstack(table), **MAILING | {"minimize": None, role: table.columns})


def test_usable_rows():
    assert len(decisions_of(mailing(30), **MAILING).rows) == 30
    with pytest.raises(InputError, match="at least 30"):
        decisions_of(mailing(29), **MAILING)


def test_labels_of_an_action():
    table, problem = (
        mailing(201).with_columns(mail=pl.format("L{}", pl.int_range(201))),
        MAILING | {"minimize": None},
    )
    assert len(decisions_of(table[1:], **problem).space.actions[0].levels) == 200
    with pytest.raises(InputError, match="201 different labels; the limit is 200"):
        decisions_of(table, **problem)


def test_an_expression():
    table = mailing(40).with_columns(x=1.0)
    for text, rest in (("sales" + " + x" * 99, 99), ("sales + " + "ABS(x + " * 20 + "0" + ")" * 20, 20)):
        decisions = decisions_of(table, **MAILING | {"maximize": text})
        goal, rows = decisions.roles.goals.objectives[0], decisions.rows
        np.testing.assert_allclose(goal.combine(rows.values, rows.targets), table["sales"] + rest)
    with pytest.raises(InputError, match="more than 20 brackets"):
        parse("(" * 21 + "x" + ")" * 21, ["x"])
    with pytest.raises(InputError, match="more than 100 deep"):
        parse("x" + " + x" * 101, ["x"])
    with pytest.raises(InputError, match="10,001 characters; the limit is 10,000"):
        parse("1" * 10_001, ["x"])


def test_alternatives_of_requirements():
    either = [f"dose <= {n} OR dose >= {n + 0.5}" for n in range(9)]
    table = mailing(40).with_columns(dose=np.arange(40) / 3)
    with pytest.raises(InputError, match="more than 256 alternatives"):
        open_harness(decisions_of(table, context="x", action="dose", maximize="sales", require=either))


def test_rows_of_a_sheet(tmp_path):
    with pytest.raises(InputError, match="holds 1,048,575 rows"):
        write_table(pl.DataFrame({"a": np.zeros(2**20, np.int8)}), tmp_path / "a.xlsx")


def test_rows_that_prescribe_returns(monkeypatch):
    monkeypatch.setattr(import_module("evopolicy.results.table_run"), "MOST_ROWS_WRITTEN", 9)
    with pytest.raises(InputError, match="10 rows; the limit is 9"):
        fitted("choice").prescribe(contexts(10, np.random.default_rng(0), strange=False))


def test_experts():
    assert len(find_sources([len] * 256)) == 256
    with pytest.raises(InputError, match="between 0 and 256"):
        find_sources([len] * 257)


def test_prescriptions_in_a_file():
    rows = epidemics.equal_costs([("Land 1", "")] * 201).with_row_index("PrescriptionIndex")
    with pytest.raises(InputError, match="at most 200"):
        read_prescriptions(rows.with_columns(Date=20200301))


def test_experts_of_the_covid_study():
    rows = epidemics.equal_costs([("Land 1", "")] * 151).with_row_index("PrescriptionIndex")
    files = [rows.with_columns(Date=20200301)] * 2
    with pytest.raises(InputError, match="more than 300 experts"):
        _expert_plans(files, read_history(epidemics.oxford(), epidemics.populations()))


def test_inputs_that_rules_read_and_that_learn_takes():
    with pytest.raises(InputError, match="at most 128 numbers"):
        evopolicy.Learner(Box(0, 1, (129,)), Box(0, 1, (1,)), episodes=5)
    run = evopolicy.evolve(lambda policy: 0.0, inputs=2049, outputs=1, population=4, generations=1)
    with pytest.raises(InputError, match="at most 2,048"):
        evopolicy.rules(run)


def test_wildcards_for_onnx():
    with pytest.raises(InputError, match="at most 6 wildcards"):
        _like("_" * 7)


def test_units_of_a_task():
    task = SimpleNamespace(name="wide", observations=Box(0, 1, (100_001,)), actions=Box(0, 1, (1,)))
    with pytest.raises(InputError, match="the limit is 100,000"):
        calibrate(task, 0)


@pytest.mark.parametrize(
    ("call", "most"),
    [
        (lambda past: evopolicy.fit(mailing(40), **MAILING, population=past), 20_000),
        (lambda past: evopolicy.evolve("xor", population=past), 1_000_000),
        (lambda past: evopolicy.learn("cartpole", episodes=5, population=past), 10_000),
        (lambda past: evopolicy.learn("cartpole", episodes=past), 100_000),
        (lambda past: covid.fit("none.csv", populations="none.csv", population=past), 2000),
        (lambda past: landuse.fit("none.csv", population=past), 2000),
        (lambda past: landuse.fit("none.csv", sample=past), 50_000_000),
        (lambda past: landuse.simulate(cells=past), 200_000),
    ],
)
def test_sizes_that_are_settings(call, most):
    with pytest.raises(InputError, match=f"and {most:,}, but is {most + 1:,}"):
        call(most + 1)


def test_too_many_rows_are_refused_before_they_are_read(tmp_path):
    (tmp_path / "long.csv").write_text("x\n" + "1\n" * 50_000_001)
    for table in (tmp_path / "long.csv", pl.LazyFrame().select(x=pl.repeat(True, 50_000_001))):
        with pytest.raises(InputError, match="50,000,001 rows; the limit is 50,000,000"):
            read_table(table)
