import gymnasium
import numpy as np
import polars as pl
import pytest
from offers import COSTLY, PROBLEM, best_offer, best_offers, customers, fitted, sales
from typer.testing import CliRunner

import evopolicy
from evopolicy import InputError
from evopolicy.cli.main import app
from evopolicy.judges.episodes import play_episode

FRESH = customers(4000, seed=9)


def offers(run, policy):
    return run.prescribe(FRESH, policy=policy)["prescribed_offer"].to_numpy()


def test_three_true_rules_are_recovered_from_noisy_outcomes():
    run = fitted()
    offered = run.summary["rules"]
    assert (offered["rules"], offered["size"]) == (3, 4)
    assert np.mean(offers(run, "rules") == best_offers(FRESH)) > 0.99
    assert "IF age >= 60 THEN offer = 'Letter'" in offered["text"]
    assert sum(line["share"] for line in offered["lists"][0]) == pytest.approx(1)
    gain = next(each for each in run.summary["policies"] if each["id"] == "rules")["gain"]["sales"]
    assert gain["value"] == pytest.approx(0.75, abs=0.05)
    assert (run.recommended, run.summary["test_openings"]) == ("rules", 1)


def test_a_black_box_of_three_rules_is_recovered_exactly():
    found = evopolicy.rules(fitted(), policy=best_offer, seconds=0.5)
    assert (found.best.size, found.best.fidelity, found.best.given_up) == (4, 1, {"sales": 0})
    assert [each.fidelity for each in found.front] == sorted(each.fidelity for each in found.front)


def test_rules_are_saved_edited_and_run(tmp_path):
    fitted().save(tmp_path / "run")
    result = CliRunner().invoke(app, ["rules", str(tmp_path / "run"), "--out", str(tmp_path / "my.rules")])
    assert "held-out gain" in result.output
    run, path = evopolicy.load(tmp_path / "run"), tmp_path / "my.rules"
    assert (offers(run, str(path)) == offers(run, "rules")).all()
    path.write_text(path.read_text().replace("age >= 60", "age >= 70"))
    assert ((offers(run, str(path)) == "Letter") == (FRESH["age"].to_numpy() >= 70)).all()
    # Truly 10/62 are lost; the predictor shrinks effects.
    assert 0.08 < evopolicy.rules(run, read=path).best.given_up["sales"] < 0.2
    with pytest.raises(InputError, match="already exists"):
        evopolicy.rules(run, out=path)
    with pytest.raises(InputError, match="no policy, expert or file 'p77'"):
        evopolicy.rules(run, policy="p77")


def test_against_an_expert_says_only_what_was_added():
    def never_calls(row):
        return best_offer(row | {"member": False})

    found = evopolicy.rules(fitted(), against=never_calls, seconds=0.5)
    assert found.best.fidelity > 0.99
    assert "'Call'" in found.text and "Voucher" not in found.text
    assert found.best.lists[0][-1].text == "OTHERWISE offer UNCHANGED"


def test_an_override_is_printed_with_its_share(tmp_path):
    run = evopolicy.fit(sales(2000), require="offer != 'Letter' OR age < 70", conditions=0, **PROBLEM)
    assert run.summary["rules"] is None
    (tmp_path / "a.rules").write_text("IF age >= 60 THEN offer = Letter\nOTHERWISE offer = None")
    found = evopolicy.rules(run, read=tmp_path / "a.rules")
    assert found.best.lists[0][0].overridden == pytest.approx(10 / 62, abs=0.05)
    assert "overridden on" in found.text.splitlines()[0]


def test_amounts_are_prescribed_as_printed(tmp_path):
    rng = np.random.default_rng(0)
    x, dose = rng.uniform(0, 1, (2, 3000))
    table = pl.DataFrame(
        {"x": x, "dose": dose, "y": -((dose - 0.2 - 0.6 * x) ** 2) + rng.normal(0, 0.02, 3000)}
    )
    run = evopolicy.fit(table, context="x", action="dose", maximize="y", randomized=True)
    new = pl.DataFrame({"x": [0.1, 0.5, 0.9]})
    assert run.prescribe(new, policy="rules")["prescribed_dose"].to_list() == pytest.approx(
        [0.26, 0.5, 0.74], abs=0.06
    )
    (tmp_path / "a.rules").write_text("IF x < 0.5 THEN dose = 0.3\nOTHERWISE dose = 0.7")
    assert run.prescribe(new, policy=str(tmp_path / "a.rules"))["prescribed_dose"].to_list() == [
        0.3,
        0.7,
        0.7,
    ]


def test_offered_rules_keep_a_limit():
    run = evopolicy.fit(sales(4000), limit="sent <= 0.4", **COSTLY)
    assert 0.33 < np.mean(offers(run, "rules") != "None") < 0.43
    assert next(each for each in run.summary["policies"] if each["id"] == "rules")["predicted"]["sent"] <= 0.4


@pytest.mark.parametrize(("preset", "least"), [("default", 0.97), ("paper", 0.8)])
def test_rules_can_be_evolved_directly(preset, least):
    run = evopolicy.fit(sales(4000), genome="rules", preset=preset, **PROBLEM)
    assert run.summary["rules"]["policy"] == run.recommended
    assert np.mean(offers(run, None) == best_offers(FRESH)) > least


def test_a_cartpole_network_becomes_a_few_rules_that_solve_it(tmp_path):
    run = evopolicy.evolve("cartpole", seed=1)
    found = evopolicy.rules(run, out=tmp_path / "pole.rules")
    policy, environment = run.policy(str(tmp_path / "pole.rules")), gymnasium.make("CartPole-v1")
    assert found.best.rules <= 4
    assert np.mean([play_episode(environment, policy, seed, 500)[0] for seed in range(20)]) >= 475


def test_a_task_of_ones_own_must_be_given_again():
    def agrees(policy):
        return float(np.mean([np.sign(policy.act([x])[0]) == np.sign(x) for x in np.linspace(-1, 1, 20)]))

    run = evopolicy.evolve(agrees, inputs=1, outputs=1, target=1, generations=5)
    with pytest.raises(InputError, match="--task"):
        evopolicy.rules(run)
    assert evopolicy.rules(run, task=agrees, seconds=0.3).best.means == {"fitness": 1}
