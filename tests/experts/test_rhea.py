import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from offers import COSTLY, customers, fitted, sales

import evopolicy
from evopolicy.experts.baselines import weighted_ensemble
from evopolicy.experts.metrics import ancestry, compare_fronts, contributions
from evopolicy.results.expert_sources import find_sources
from evopolicy.search.fronts import hypervolume
from evopolicy.search.lineage import Lineage
from evopolicy.spaces import Action, ActionSpace

CODE = """
def calls(row):
    return {"offer": "Call" if row["region"] == "North" else "None"}
def whole(frame):
    return ["Voucher" if price < 40 else "None" for price in frame["unit price"]]
def broken(row):
    raise SystemExit("no licence")
def stray(age):
    return "Pigeon" if age < 30 else "None"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    (folder / "e.py").write_text(CODE)
    (folder / "old.txt").write_text("IF age >= 50 THEN offer = 'Letter'\nOTHERWISE offer = 'None'")
    (folder / "typo.rules").write_text("\nIF agee >= 50 THEN offer = 'Letter'")
    members = pl.when("member").then(pl.lit("call")).otherwise(pl.lit("none"))
    customers(1000, 5).with_columns(offer=members).write_csv(folder / "members.csv")
    fitted().save(folder / "earlier")
    names = [
        "e.py:calls",
        "e.py:whole",
        "e.py:broken",
        "e.py:stray",
        "old.txt",
        "typo.rules",
        "members.csv",
        "earlier",
    ]
    evopolicy.fit(sales(4000), expert=[f"{folder}/{name}" for name in names], out=folder / "run", **COSTLY)
    return evopolicy.load(folder / "run")


def experts_of(run):
    return {each["name"]: each for each in run.summary["experts"]}


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("e.py:calls", 1 / 3),
        ("e.py:whole", 0.4),
        ("old.txt", 30 / 62),
        ("members.csv", 0.5),
        ("earlier", 0.605),
    ],
)
def test_each_form_is_distilled_and_the_front_is_no_worse(run, name, sent):
    expert = experts_of(run)[name]
    assert expert["fidelity"] > 0.97
    assert expert["predicted"]["sent"] == pytest.approx(sent, abs=0.03)
    front, copy = [each["predicted"] for each in run.summary["policies"]], expert["distilled"]
    assert any(own["sales"] >= copy["sales"] and own["sent"] <= copy["sent"] for own in front)


def test_failing_experts_are_named_and_do_not_sink_the_run(run):
    experts = experts_of(run)
    assert "no licence" in experts["e.py:broken"]["failure"]
    assert "line 2" in experts["typo.rules"]["failure"]
    assert "pigeon" in experts["e.py:stray"]["faults"][0].lower()
    assert all(any(name in each for each in run.summary["warnings"]) for name in ("broken", "typo", "stray"))
    assert (run.verdict, run.summary["test_openings"]) == ("better", 1)


def test_ancestry_adds_up_and_the_evolved_front_leads(run):
    assert all(sum(each["ancestry"].values()) == pytest.approx(1) for each in run.summary["policies"])
    assert sum(run.summary["contributions"].values()) == pytest.approx(1)
    assert run.summary["methods"]["evolved"]["hvi"] > run.summary["methods"]["weighted ensemble"]["hvi"]
    again = evopolicy.rules(run, policy="old.txt", seconds=0.2).best
    assert (again.size, again.fidelity) == (1, 1)


def test_an_amount_out_of_range_is_named_and_moved():
    table = customers(1500, 0).with_columns(dose=np.linspace(0, 10, 1500), y=pl.col("noise"))
    problem = {"context": "age", "action": "dose", "maximize": "y", "minimize": "dose", "conditions": 0}
    expert, steady = evopolicy.fit(
        table, expert=[lambda age: 99, lambda age: 2], preset="paper", generations=2, **problem
    ).summary["experts"]
    assert "as far as 99" in expert["faults"][0]
    assert expert["predicted"]["dose"] == pytest.approx(10)
    assert steady["distilled"]["dose"] == pytest.approx(2, abs=0.2)


def test_a_missing_expert_is_refused_at_once():
    with pytest.raises(evopolicy.InputError, match="Cannot find the expert"):
        evopolicy.fit(sales(100), expert="nowhere.csv", **COSTLY)


def test_the_synthetic_domain():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "rhea_synthetic.py"))
    fronts = [*example["baselines"]().values(), example["optimal_front"]()]
    assert [hypervolume(front, example["REFERENCE"]) for front in fronts] == [54, 77, 132, 251]
    points = example["trial"](30, 0, experts=True).state.points
    assert hypervolume(points, example["REFERENCE"]) == 251


def test_front_metrics_by_hand():
    experts, ours = np.array([[8.0, 2], [4, 6]]), np.array([[9.0, 0], [1, 5]])
    found = compare_fronts({"experts": experts, "ours": ours}, experts, np.array([10.0, 10]), np.full(5, 3.5))
    assert found["ours"].model_dump() == {
        "hypervolume": 50,
        "hvi": 18,
        "dr": 0.5,
        "mcr": 3,
        "run": 0.7,
        "rem": 0,
    }
    assert (found["experts"].run, found["experts"].rem) == (0.3, 1)


def test_a_child_is_half_of_each_parent():
    lineage = Lineage()
    for parents in ([[-1, -1]] * 3, [[0, 1]], [[3, 2]]):
        lineage = lineage.extended(np.array(parents))[0]
    shares = ancestry(lineage, ["a", "b", "a"], np.array([4, 1]))
    assert shares == [{"a": 0.75, "b": 0.25}, {"b": 1}]
    assert contributions(shares) == {"a": 0.375, "b": 0.625}


def test_an_ensemble_votes_on_choices_and_averages_amounts():
    choice = Action(name="c", kind="choice", low=0, high=2, span=(0, 2), levels=(0, 1, 2))
    space = ActionSpace(actions=(choice, Action(name="r", kind="real", low=0, high=9, span=(0, 9))))
    actions = np.array([[[0.0], [0]], [[2], [5]], [[2], [10]]])
    assert weighted_ensemble(space, actions, np.array([[0.4, 0.4, 0.2]])).ravel().tolist() == [2, 4]


def test_experts_get_distinct_names(tmp_path):
    folders = [tmp_path / str(place) / name for place, name in enumerate(["run", "run (3)", "run", "run"])]
    for folder in folders:
        folder.mkdir(parents=True)
    assert [each.name for each in find_sources(folders)] == ["run", "run (3)", "run (2)", "run (4)"]
