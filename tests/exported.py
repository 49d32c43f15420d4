"""Running exports as their users would, and simulated tables that use every part of a policy."""

import json
import subprocess
import sys
from datetime import datetime, timedelta
from functools import cache

import duckdb
import numpy as np
import onnxruntime
import polars as pl

import evopolicy

# -I -S: no site-packages and no PYTHONPATH, so neither evopolicy nor NumPy can be imported.
_DRIVER = """
import json, runpy, sys
decide = runpy.run_path(sys.argv[1])["decide"]
json.dump([{**actions, "status": status} for actions, status in map(decide, json.load(sys.stdin))], sys.stdout)
"""


def in_python(path, table):
    rows = json.dumps(table.to_dicts(), default=str)
    command = [sys.executable, "-I", "-S", "-c", _DRIVER, path]
    done = subprocess.run(command, input=rows, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    decided = pl.DataFrame(json.loads(done.stdout), infer_schema_length=None)
    return decided.rename(lambda name: f"prescribed_{name}")


def in_duckdb(path, table):
    with duckdb.connect() as database:
        database.register("contexts", table)
        return database.sql(path.read_text("utf-8")).pl()


def in_onnxruntime(path, table):
    session = onnxruntime.InferenceSession(path)

    def tensor(column):
        if column.dtype == pl.String:
            return column.fill_null("").to_numpy()
        return (column.dt.epoch("us") if column.dtype.is_temporal() else column).cast(pl.Float64).to_numpy()

    results = session.run(None, {each.name: tensor(table[each.name]) for each in session.get_inputs()})
    return pl.DataFrame(
        pl.Series(each.name, [label or None for label in result], pl.String)
        if result.dtype == object
        else pl.Series(each.name, result, nan_to_null=True)
        for each, result in zip(session.get_outputs(), results, strict=True)
    )


RUNNERS = {"python": in_python, "sql": in_duckdb, "onnx": in_onnxruntime}


def differences(expected, actual):
    """For each row, the largest absolute difference in a prescribed column; infinite for labels and gaps."""
    worst = np.zeros(len(expected))
    for name in expected.columns:
        if name.startswith("prescribed_"):
            ours, theirs = expected[name], actual[name]
            if ours.dtype.is_numeric():
                apart = (ours.cast(pl.Float64) - theirs.cast(pl.Float64)).abs().fill_null(0).to_numpy()
                apart = np.where(ours.is_null() == theirs.is_null(), apart, np.inf)
            else:
                apart = np.where(ours.eq_missing(theirs.cast(ours.dtype)), 0, np.inf)
            worst = np.maximum(worst, apart)
    return worst


def _gaps(column, rng, share):
    return column.scatter(np.flatnonzero(rng.random(len(column)) < share), None)


def contexts(rows, rng, strange):
    """With `strange`, there are unseen labels, other spellings, gaps in every column and far-out numbers."""
    wards = ["North", "South East", "\u039f\u0394\u039f\u03a3", "\u0130zmir", "Old Town", "Gen\u00e8ve"]
    wards += [
        "  north ",
        "SOUTH   east",
        "Atlantis",
        "GENE\u0300VE",
        "n/a",
        "\u03bf\u03b4\u03bf\u03c2",
    ] * strange
    table = pl.DataFrame(
        {
            "age": rng.normal(50, 25 if strange else 12, rows).round(1),
            "income": rng.lognormal(10, 1.3, rows).round(),
            "ward": _gaps(pl.Series(rng.choice(wards, rows)), rng, 0.03),
            "insured": rng.random(rows) < 0.5,
            "score": np.where(rng.random(rows) < 0.05, -99.0, rng.normal(size=rows)),
            "seen": [datetime(2022, 1, 1) + timedelta(hours=int(h)) for h in rng.integers(0, 20_000, rows)],
            "area": rng.uniform(5, 20, rows),
        }
    )
    return pl.DataFrame([_gaps(column, rng, 0.02 * strange) for column in table])


def clinic(rows, rng):
    """A real dose with a mass at 0, a whole number, ordered levels and a choice."""
    table = contexts(rows, rng, strange=False)
    age, insured = table["age"].to_numpy(), table["insured"].to_numpy()
    dose = np.clip(rng.normal(8 * age - 150, 120), 0, 600)
    visits, level = rng.integers(0, 20, rows), rng.choice([1, 2.5, 4], rows)
    route = np.where(rng.random(rows) < 0.3 + 0.3 * insured, "Drip", rng.choice(["Oral", "Patch"], rows))
    health = -(((dose - 6 * age) / 150) ** 2) + 0.1 * visits * (age > 50) + level * (insured - 0.5)
    health += (route == "Oral") * (table["area"].to_numpy() - 12) / 4 + rng.normal(0, 0.3, rows)
    return table.with_columns(dose=dose, visits=visits, level=level, route=route, health=health)


def farm(rows, rng):
    """Three crops that share each row's area, in two clusters of practice."""
    table = contexts(rows, rng, strange=False)
    shares = np.where(
        rng.random((rows, 1)) < 0.5, rng.dirichlet([9, 3, 2], rows), rng.dirichlet([2, 4, 9], rows)
    )
    wheat, maize, beans = shares.T * table["area"].to_numpy()
    profit = wheat * table["age"].to_numpy() / 50 + 1.1 * maize + beans + rng.normal(0, 0.3, rows)
    return table.with_columns(wheat=wheat, maize=maize, beans=beans, profit=profit)


_SHARED = {
    "context": "age,income,ward,insured,score,seen,area",
    "columns": {"score": {"missing": ["-99"]}, "ward": {"merge": {"Old Town": "North"}}},
    "predictor": "linear",
    "generations": 3,
    "population": 16,
}
PROBLEMS = {
    "choice": (clinic, {"action": "route", "maximize": "health", "genome": "graph"}),
    "mixed": (clinic, {"action": "dose,visits,level,route", "maximize": "health", "minimize": "dose"}),
    "required": (
        clinic,
        {
            "action": "dose,visits,level,route",
            "maximize": "health",
            "minimize": "dose",
            "require": [
                "dose + 20 * visits + 10 * level <= 9 * age",
                "route != 'Drip' OR (insured AND COALESCE(ward, 'north') NOT LIKE 'south%')",
                "dose = 0 OR dose >= CASE WHEN seen < '2023-01-01' THEN 150 ELSE LN(income) * 10 END",
            ],
        },
    ),
    "mixture": (
        farm,
        {
            "action": "wheat,maize,beans",
            "mixtures": ["wheat,maize,beans=area"],
            "maximize": "profit",
            "minimize": "wheat",
            "require": "wheat + 2 * maize <= 14",
        },
    ),
    "paper": (
        clinic,
        {
            "action": "dose,level",
            "maximize": "health",
            "minimize": "dose",
            "preset": "paper",
            "predictor": "lightgbm",
            "generations": 40,
        },
    ),
}


@cache
def fitted(name, rows=1500):
    simulate, problem = PROBLEMS[name]
    return evopolicy.fit(simulate(rows, np.random.default_rng(0)), **_SHARED | problem)


def a_network(run):
    networks = [policy["id"] for policy in run.summary["policies"] if policy["kind"] == "network"]
    return networks[len(networks) // 2]


SCRIPT = "</script><script>window.hacked=1</script>"
AWKWARD = {
    "group": 'it\'s "{0}" %{x} \\ <b>\u5730\u533a</b>',
    "number": "v1",
    "action": "=cmd|'\"); DROP TABLE contexts; --",
    "outcome": "<img src=x onerror=window.hacked=1> \u0434\u043e\u0445\u043e\u0434",
}
AWKWARD_GROUPS = [SCRIPT, "=1+1", 'O\'Brien "x"', "\u6771\u4eac", "a\\b.*{{7*7}}"]
AWKWARD_ACTIONS = ["=HYPERLINK(1)", SCRIPT, "'''\"\"\"; import os #\u03a9"]


def awkward_table(rows, seed):
    """Names and labels that are code in HTML, SQL, Python, Jinja, Plotly or a spreadsheet."""
    rng = np.random.default_rng(seed)
    group, action, number = rng.integers(0, 5, rows), rng.integers(0, 3, rows), rng.normal(size=rows)
    outcome = (action == group % 3) + number * (action == 0) + rng.normal(0, 0.3, rows)
    columns = (np.array(AWKWARD_GROUPS)[group], number, np.array(AWKWARD_ACTIONS)[action], outcome)
    return pl.DataFrame(dict(zip(AWKWARD.values(), columns, strict=True)))


@cache
def awkward_run():
    return evopolicy.fit(
        awkward_table(1500, seed=0),
        context=[AWKWARD["group"], AWKWARD["number"]],
        action=[AWKWARD["action"]],
        maximize=[AWKWARD["outcome"]],
        randomized=True,
        predictor="linear",
        generations=3,
        population=16,
    )
