"""An export holds only the tried actions that its policy prescribes."""

import re

import numpy as np
import polars as pl
import pytest
from by_hand import contexts_of, decided, harness_of, network, run_of
from exported import RUNNERS, differences

import evopolicy
from evopolicy.genomes.rules.parsing import parse_rules
from evopolicy.policies.reach import confined
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.policies.table_policy import Lottery, constant_policies, rules_policy

RNG = np.random.default_rng(0)
RECIPES = RNG.uniform(10, 400, (90, 4)).round(3)
TABLE = pl.DataFrame(RECIPES, list("abcd")).with_columns(x=RNG.normal(size=90), y=RNG.normal(size=90))
NEW = pl.DataFrame({"x": np.linspace(-6, 6, 200)})


def policies(harness):
    vocabulary = table_vocabulary(harness.encoder, harness.space)
    said = [", ".join(f"{name} = {n}" for name, n in zip("abcd", own, strict=True)) for own in RECIPES[:2]]
    rules = parse_rules(f"IF x BETWEEN 0.5 AND 0.5001 THEN {said[0]}\nOTHERWISE {said[1]}", vocabulary)
    members = constant_policies(harness, RECIPES[2:5] + 1)
    return {
        "network": network(harness, size=0.5),
        "rules": rules_policy(rules, vocabulary),
        "lottery": Lottery(members=members, shares=np.array([[0.5, 0, 0.5]])),
    }


def recipes_in(numbers):
    """By their places, those with two or more amounts among the numbers. An action's own ends are always there."""
    inner = (RECIPES.min(axis=0) < RECIPES) & (RECIPES.max(axis=0) > RECIPES)
    return set(np.flatnonzero((np.isin(RECIPES, np.round(numbers, 3)) & inner).sum(axis=1) >= 2).tolist())


@pytest.mark.parametrize(("kind", "format"), [("network", "onnx"), ("rules", "python"), ("lottery", "sql")])
def test_only_the_recipes_that_are_prescribed_stand_in_the_file(kind, format, tmp_path):
    harness = harness_of(TABLE, context="x", action="a,b,c,d", maximize="y")
    free = policies(harness)[kind]
    policy = confined(harness, free, contexts_of(harness, TABLE))
    seen = pl.concat([TABLE.select("x"), pl.DataFrame({"x": [99.0, 0.50005]})])
    given = decided(harness, policy, seen)
    assert given[:-1].equals(decided(harness, free, seen)[:-1])
    assert given["prescribed_status"][-2] == "fallback"
    assert kind != "rules" or given.row(-1)[1:5] == tuple(RECIPES[0])

    def held(own):
        text = evopolicy.export(run_of(harness, own), tmp_path / "p.py", overwrite=True).read_text()
        return recipes_in([float(each) for each in re.findall(r"\d+\.\d+", text)])

    assert len(held(free)) > 60
    assert held(policy) <= recipes_in(given[:, 1:5].to_numpy().ravel())

    table = NEW.with_columns(lot=(lots := RNG.random(len(NEW))))
    path = evopolicy.export(run_of(harness, policy), tmp_path / "policy", format=format, lot="lot")
    assert differences(decided(harness, policy, table, lots), RUNNERS[format](path, table)).max() < 1e-5


def test_a_columns_range_is_not_two_rows_values():
    (column,) = harness_of(TABLE, context="b", action="a", maximize="y").encoder.columns
    ends = [10 * np.floor(RECIPES[:, 1].min() / 10), 10 * np.ceil(RECIPES[:, 1].max() / 10)]
    assert np.array(column.seen) * column.scale + column.centre == pytest.approx(ends)


def test_an_edge_that_is_never_prescribed_becomes_round():
    harness = harness_of(TABLE, context="x", action="a", maximize="y")
    top, middle = (
        confined(harness, each, contexts_of(harness, TABLE))
        for each in constant_policies(harness, np.array([[500.0], [200.0]]))
    )
    low, high = RECIPES[:, 0].min(), RECIPES[:, 0].max()
    assert top.reach.regions.ravel().tolist() == [5 * np.ceil(low / 5), high]
    assert middle.reach.regions.ravel().tolist() == [5 * np.ceil(low / 5), 5 * np.floor(high / 5)]
