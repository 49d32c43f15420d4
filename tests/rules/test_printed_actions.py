"""Printed rules say what is prescribed, once the guard has acted."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from by_hand import decided, distiller_of, harness_of, in_two_cells
from exported import differences
from offers import best_offer, fitted

import evopolicy
from evopolicy.experts.imitation.consequents import rounded
from evopolicy.experts.imitation.search import SearchEffort
from evopolicy.genomes.rules.parsing import parse_rules
from evopolicy.policies.table_policy import Lottery, constant_policies, rules_policy
from evopolicy.results.table_run import Policies, TableRun

DESIGNS = np.array([[294, 110.25, 7], [318.5, 122.5, 7], [416.5, 220.5, 3.5]])
RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "brand": np.resize(["Own", "Own", "Top", "Top", "Own", "Own", "Own", "Own"], 400),
        "x": RNG.uniform(0, 1, 400),
        "price": np.append(RNG.uniform(1, 3.87, 399), 3.87),
        "y": RNG.normal(size=400),
        **dict(zip(("wall", "roof", "height"), DESIGNS[RNG.integers(3, size=400)].T, strict=True)),
    }
)


def printed(harness, text):
    """Its lines, once they are seen to prescribe the same as `text`."""
    distiller = distiller_of(harness, TABLE)
    vocabulary = distiller.genome.vocabulary
    (shown,) = distiller.texts([parse_rules(text, vocabulary)])
    rows = TABLE.with_columns(pl.col("x").reverse())
    ours, theirs = (
        decided(harness, rules_policy(parse_rules(t, vocabulary), vocabulary), rows) for t in (text, shown)
    )
    assert differences(ours, theirs).max() < 1e-6
    return [" ".join(line.split()) for line in shown.splitlines() if line]


def prices(own, top, **options):
    """The highest price tried for each brand."""
    harness = harness_of(TABLE, context="brand,x", action="price", maximize="y", **options)
    return in_two_cells(harness, 1, extent=np.array([[[1], [own]], [[1], [top]]]))


@pytest.mark.parametrize("options", [{}, {"real": "wall,roof"}])
def test_a_building_that_does_not_exist_is_not_printed(options):
    text = "IF brand = Top THEN wall = 416.5, roof = 220.5\nOTHERWISE wall = 294, roof = 110.25\nALWAYS height = 7"
    harness = harness_of(TABLE, context="brand,x", action="wall,roof,height", maximize="y", **options)
    lines = printed(harness, text)
    assert "overridden" not in "".join(lines)
    for line in lines[:2]:  # a third line, if any, holds for both
        assert [
            float(each) for each in re.findall(r"= ([\d.]+)", " ".join([line, *lines[2:]]))
        ] in DESIGNS.tolist()


def test_an_amount_is_printed_as_the_guard_leaves_it():
    assert printed(prices(3.59, 3.59), "ALWAYS price = 3.87") == ["ALWAYS price = 3.59 # 100% of rows"]
    assert printed(prices(3.59, 3.59), "IF x < 0.5 THEN price = 3.6 + 0.1 * x\nOTHERWISE price = 3.7") == [
        "ALWAYS price = 3.59 # 100% of rows"
    ]


def test_a_rule_that_rows_keep_differently_says_what_the_others_get():
    assert printed(prices(3.59, 2.69), "ALWAYS price = 3.87") == [
        "ALWAYS price = 3.59 # 100% of rows, overridden on 25% with price = 2.69 where brand = 'Top'"
    ]
    assert printed(prices(2.69, 3.59), "ALWAYS price = 3.87") == [
        "ALWAYS price ~ 3.59 # 100% of rows, overridden on 75% with price = 2.69 where brand = 'Own'"
    ]
    low, high = 2 + TABLE["x"].min(), 2 + TABLE["x"].max()
    assert printed(prices(3.59, 3.59, require="price <= 2 + x"), "ALWAYS price = 3.87") == [
        f"ALWAYS price ~ 3.87 # 100% of rows, overridden on 100% with price = {low:.4g} to {high:.4g}"
    ]


def test_a_constant_is_printed_as_it_is_prescribed():
    distiller = distiller_of(prices(3.59, 3.59), TABLE)
    constants = [rounded(np.array([price]), distiller.genome.vocabulary) for price in (2.337, 3.8)]
    assert [text.split("  #")[0] for text in distiller.texts(constants)] == [
        "ALWAYS price = 2.337",
        "ALWAYS price = 3.59",
    ]


def test_only_outsiders_are_imitated_with_hidden_columns_and_nobody_with_private_ones():
    ours = distiller_of(prices(3.59, 3.59, encoding={"hidden": ("brand", "x"), "private": ("brand",)}), TABLE)
    assert [each.name for each in replace(ours, for_outsiders=True).genome.vocabulary.columns] == ["x"]
    wanted = np.where(ours.contexts.values["x"] < 0.7, 2.0, 3.0)[None]
    (only,) = ours.imitate(wanted, 12, SearchEffort(100), RNG)
    assert ours.texts([only.rule_set]) == ["ALWAYS price = 2  #  100% of rows"]


def changed(encoding, **front):
    run, harness = fitted(), fitted().policies.harness
    harness = harness.model_copy(update={"encoder": harness.encoder.model_copy(update=encoding)})
    return TableRun(
        run.summary, Policies(harness=harness, front=front), outlook=run.outlook, provenance=run.provenance
    )


def test_a_lottery_is_not_imitated():
    members = constant_policies(fitted().policies.harness, np.array([[0.0], [1.0]]))
    run = changed({}, practice=Lottery(members=members, shares=np.array([[0.5, 0.5]])))
    with pytest.raises(evopolicy.InputError, match="practice gives its actions out by lot"):
        evopolicy.rules(run, policy="practice")


def test_a_constant_is_not_traded_for_a_better_one_and_an_expert_keeps_its_columns():
    hidden = tuple(fitted().policies.harness.encoder.readings)
    run = changed({"hidden": hidden})
    (run.policies.front["p01"],) = constant_policies(run.policies.harness, np.array([[1.0]]))
    run.summary["rules"] = None
    assert evopolicy.rules(run, policy="p01", seconds=0.1).text == "ALWAYS offer = 'Letter'  #  100% of rows"
    assert "age" in evopolicy.rules(run, policy=best_offer, seconds=0.2).text
