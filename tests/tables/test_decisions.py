import numpy as np
import polars as pl
import pytest
from builders import MAILING, decisions_of, mailing

from evopolicy import InputError
from evopolicy.tables.problem import state_problem
from evopolicy.tables.roles import assign_roles
from evopolicy.tables.splitting import split_rows

ROWS = np.arange(120)


def action_of(values, **problem):
    frame = {"x": ROWS, "a": values, "y": ROWS}
    return decisions_of(frame, context="x", action="a", maximize="y", **problem).space.actions[0]


@pytest.mark.parametrize(
    ("values", "stated", "kind", "labels"),
    [
        (ROWS % 3 * 5.0, {}, "ordered", (0, 5, 10)),
        ((ROWS % 3).astype(str), {}, "choice", (0, 1, 2)),
        (ROWS % 4 + 1, {"minimize": "a != 1 AS treated"}, "choice", (1, 2, 3, 4)),
        (ROWS % 3, {"minimize": "a"}, "ordered", (0, 1, 2)),
        (ROWS % 3, {"require": "a <= x / 10"}, "ordered", (0, 1, 2)),
        (ROWS % 3, {"ordered": "a"}, "ordered", (0, 1, 2)),
        (np.array(["5%", "10%"])[ROWS % 2], {}, "ordered", ("5%", "10%")),
        (ROWS % 13 * 1.0, {}, "integer", ()),
        (ROWS / 7, {}, "real", ()),
        (ROWS % 2 == 0, {}, "choice", (False, True)),
        (np.array(["Mail", "Mail", " mail", "None"])[ROWS % 4], {}, "choice", ("Mail", "None")),
        (ROWS % 3, {"choice": "a"}, "choice", (0, 1, 2)),
        (ROWS % 3, {"real": "a"}, "real", ()),
        (
            np.array(["N", "H", "L", "M"])[ROWS % 4],
            {"columns": {"a": {"merge": {"H": "M"}, "order": list("NLM")}}},
            "ordered",
            tuple("NLM"),
        ),
    ],
)
def test_an_actions_kind_follows_from_its_values(values, stated, kind, labels):
    action = action_of(values, **stated)
    assert (action.kind, action.labels) == (kind, labels)


def test_numbers_can_be_declared_labels():
    frame = {"store": ROWS % 20 * 1.0, "a": ROWS % 2, "y": ROWS}
    decisions = decisions_of(
        frame, context="store", action="a", maximize="y", columns={"store": {"text": True}}
    )
    assert decisions.rows.values["store"][:2].to_list() == ["0", "1"]


def test_unusable_rows_are_counted_aloud(capsys):
    frame = mailing(100).with_columns(
        mail=pl.when(pl.int_range(100) >= 3).then("mail"), sales=pl.when(pl.int_range(100) < 95).then("sales")
    )
    assert len(decisions_of(frame, **MAILING).rows) == 92
    assert "3 without an action, 5 without an outcome" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"context": "x,twon"}, "Did you mean 'town'"),
        ({"context": None}, "--context"),
        ({"context": "x,mail"}, "both an action"),
        ({"context": "x,sales"}, "take it out of --context"),
        ({"where": "mail = 'Mail'"}, "'Mail' in every usable row"),
        ({"where": "x > 99"}, "300 outside --where"),
        ({"minimize": "mail = 'Mial' AS mails"}, "Did you mean 'Mail'"),
        ({"minimize": "sales"}, "Two objectives"),
        ({"limit": "mials <= 0.3"}, "Did you mean 'mails'"),
        ({"limit": "mails = 0.3"}, "Cannot read the limit"),
        ({"require": "sales > 0"}, "use --limit"),
        ({"real": "mail"}, "cannot be a number"),
        ({"ordered": "mail"}, "`order`"),
        ({"randomized": False, "strata": "town"}, "Add --randomized"),
        ({"propensity": "x"}, "above 0"),
        ({"columns": {"x": {"mising": [0]}}}, "Did you mean 'missing'"),
    ],
)
def test_a_wrong_problem_is_refused_with_the_mend(change, cause):
    with pytest.raises(InputError, match=cause):
        decisions_of(mailing(300), **MAILING | change)


def test_shares_that_miss_their_sum_are_refused():
    frame = {"x": ROWS, "a": ROWS, "b": ROWS % 7, "y": ROWS}
    with pytest.raises(InputError, match="should add up to 100"):
        decisions_of(frame, context="x", action="a,b", maximize="y", mixtures=["a,b=100"])


def test_a_specs_order_decides_the_main_objective_and_flags_replace_settings(tmp_path):
    (tmp_path / "p.toml").write_text(
        'context = "x"\naction = ["a"]\nminimize = ["a", "deaths"]\nmaximize = ["y"]'
    )
    roles = assign_roles(
        state_problem(tmp_path / "p.toml", {"context": ["z"]}), ["x", "z", "a", "y", "deaths"]
    )
    assert (roles.context, roles.goals.names[roles.goals.main]) == (("z",), "deaths")


def split_of(forward, **problem):
    frame = mailing(1000).with_columns(id=pl.int_range(1000), shop=pl.int_range(1000) // 25)
    return split_rows(decisions_of(frame, where="id >= 0 AND shop >= 0", **MAILING | problem), forward)


def parts(**problem):
    split = split_of(False, **problem)
    return split.known.values, split.test.open().values


def blocks(**problem):
    split = split_of(True, **problem)
    return [split.known.values.filter(split.blocks == block) for block in range(5)]


def test_the_parts_share_no_row_and_move_only_with_the_split_seed():
    assert [len(part) for part in parts()] == [750, 250]
    assert [len(block) for block in blocks()] == [200] * 5
    assert sorted(pl.concat(parts())["id"]) == list(range(1000))
    assert parts()[1].equals(parts()[1])
    assert not parts(split_seed=1)[1].equals(parts()[1])


def test_groups_stay_together():
    assert sum(part["shop"].n_unique() for part in parts(group="shop")) == 40
    assert sum(block["shop"].n_unique() for block in blocks(group="shop")) == 40


@pytest.mark.parametrize("group", [None, "shop"])
def test_the_latest_rows_are_the_test_rows(group):
    assert parts(time="id", group=group)[1]["id"].to_list() == list(range(750, 1000))
    assert [block["id"].min() for block in blocks(time="id", group=group)] == [0, 200, 400, 600, 800]
