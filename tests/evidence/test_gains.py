import numpy as np
import pytest
from builders import decisions_of
from scipy import stats

from evopolicy.evidence.aipw import AipwEstimator, AipwScores, Gain, blend
from evopolicy.evidence.candidates import Entry, best_blend, dearer_than
from evopolicy.evidence.choice import Chooser
from evopolicy.evidence.verdict import credible, judge, pilot_rows, sensitivity
from evopolicy.evidence.weights import ImportanceWeights, Observed
from evopolicy.predictors.propensity import Bundle, Propensities
from evopolicy.spaces import Action, ActionSpace

ARM = Action(
    name="a", kind="choice", low=0, high=1, span=(0, 1), levels=(0, 1), values=("a", "b"), labels=("a", "b")
)
DOSE = Action(name="a", kind="real", low=-20, high=20, span=(-20, 20))
GOALS = decisions_of(
    {"x": range(40), "a": [0, 1] * 20, "y": range(40)},
    context="x",
    action="a",
    maximize="y",
    minimize="a",
    limit="a <= 0.3",
).roles.goals


def held_out(propensities, taken, outcome, predict, logged=None, groups=None):
    rows = Observed(propensities, taken[None])
    return AipwEstimator(
        observed=outcome[None],
        residuals=outcome - predict(taken[None, None])[0],
        exact=np.array([False]),
        groups=np.arange(len(taken)) if groups is None else groups,
        importance=ImportanceWeights(rows, rows, logged, estimated=False),
        predict=predict,
    )


def gain_of(rows, prescribed):
    (valued,) = rows.value(prescribed[None, None], np.zeros((1, len(prescribed))))
    return rows.gains(valued, rows.practice)[0]


def two_arms(chance):
    bundle = Bundle(members=(0,), combinations=np.array([[0.0], [1.0]]))
    return Propensities(
        ActionSpace(actions=(ARM,)), (bundle,), np.empty((0, len(chance))), [np.array([1 - chance, chance])]
    )


def covers(gains, truth):
    return np.mean([gain.low <= truth <= gain.high for gain in gains])


@pytest.mark.parametrize("wrong", ["predictor", "chances"])
def test_one_right_model_is_enough_for_choices(wrong):
    gains = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, 1000)
        taken = 1.0 * (rng.random(1000) < 0.5 + 0.3 * x)
        outcome = taken - 3 * x + rng.standard_normal(1000)
        propensities = two_arms(np.full(1000, 0.5) if wrong == "chances" else 0.5 + 0.3 * x)
        rows = held_out(
            propensities,
            taken,
            outcome,
            (lambda a: -5 * a) if wrong == "predictor" else (lambda a, x=x: a - 3 * x),
        )
        gains.append(gain_of(rows, np.ones(1000)))
    assert 0.91 <= covers(gains, 0.5) <= 0.99


@pytest.mark.parametrize("logged", [False, True])
def test_rows_correct_a_predictor_that_is_wrong_about_a_dose(logged):
    gains = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, noise = rng.standard_normal((2, 4000))
        outcome = 0.3 * noise - x + rng.standard_normal(4000)
        propensities = Propensities(ActionSpace(actions=(DOSE,)), (), 2 * x[None], [])
        rows = held_out(
            propensities,
            2 * x + noise,
            outcome,
            lambda a, x=x: 0 * a - x,
            stats.norm.pdf(noise) if logged else None,
        )
        gains.append(gain_of(rows, 2 * x + 1))
    assert np.mean([gain.value for gain in gains]) == pytest.approx(0.3, abs=0.03)
    assert covers(gains, 0.3) >= 0.88
    assert gain_of(rows, 2 * x + 4) is None


def test_copies_of_a_row_in_one_group_add_no_certainty():
    rng = np.random.default_rng(0)
    taken, outcome = rng.integers(2, size=200) * 1.0, rng.standard_normal(200)
    gains = []
    for copies in (1, 10):
        same = np.repeat(np.arange(200), copies)
        rows = held_out(
            two_arms(np.full(len(same), 0.5)), taken[same], outcome[same], np.zeros_like, groups=same
        )
        gains.append(gain_of(rows, np.ones(len(same))).model_dump())
    assert gains[1] == pytest.approx(gains[0])


def test_a_few_groups_cannot_tell_unless_each_holds_a_whole_trial():
    groups, chances = np.arange(1000) // 250, two_arms(np.full(1000, 0.5))
    by_group, within = groups % 2.0, np.arange(1000) % 2.0
    assert gain_of(held_out(chances, by_group, by_group, np.zeros_like, groups=groups), np.ones(1000)) is None
    # The groups' own gains are 0.5, 1, 1.5 and 2, so a t test on three degrees of freedom reaches 1.027 either way.
    # Two unseen events widen that, each of size sqrt(354 / 30) and with a design effect of 250 / 7.
    reach = np.sqrt(1.0271**2 + 2 * (3.1824 * np.sqrt(354 / 30) * 250 / 7 / 1000) ** 2)
    gain = gain_of(
        held_out(chances, within, within * (1 + groups), np.zeros_like, groups=groups), np.ones(1000)
    )
    assert (gain.value, gain.high - gain.value) == (pytest.approx(1.25), pytest.approx(reach, rel=1e-3))


@pytest.mark.parametrize(
    ("ends", "objective", "randomized", "verdict"),
    [
        ((1, 3), 0, True, "better"),
        ((1, 3), 0, False, "promising"),
        ((-1, 3), 0, True, "no-evidence"),
        ((-3, -1), 0, True, "worse"),
        ((-3, -1), 1, True, "better"),
        (None, 0, True, "cannot-judge"),
    ],
)
def test_the_five_verdicts(ends, objective, randomized, verdict):
    gain = ends and Gain(value=np.mean(ends), low=ends[0], high=ends[1])
    assert judge(gain, GOALS.objectives[objective], randomized) == verdict


def test_untargeted_action_blends_the_best_constants():
    constants = np.array([[10.0, 0], [12, 1], [15, 1]])
    np.testing.assert_allclose(best_blend(GOALS, constants, GOALS.overshoots(constants)), [0.7, 0, 0.3])
    at_cost = [
        best_blend(GOALS, constants, dearer_than(GOALS, constants, np.array([99, cost])))
        for cost in (0.5, -1)
    ]
    np.testing.assert_allclose(at_cost[0], [0.5, 0, 0.5])
    assert at_cost[1] is None


@pytest.mark.parametrize(
    ("kept", "ahead", "winner"), [(0.998, 0.2, 0), (0.97, -0.02, 0), (0.97, 0.02, 1), (0.9, -0.02, 1)]
)
def test_rules_win_only_where_they_cost_next_to_nothing(kept, ahead, winner):
    noise = np.tile([1.0, -1.0], 200)  # a standard error of 0.05
    scores = {"practice": 0 * noise - 5, "rules": 0 * noise, "network": noise + ahead, "dear": noise + 9}
    rows = held_out(two_arms(np.full(400, 0.5)), np.zeros(400), noise, np.zeros_like)

    class Scored:
        def __init__(self):
            self.aipw = rows

        def value(self, policy):
            return AipwScores(np.array([scores[policy], noise]), np.ones(400))

        def each(self, policies):
            return ((self.value(policy), None) for policy in policies)

    entries = [
        Entry("rules", "rules", np.array([2 * kept, 0.3]), size=2),
        Entry("network", "network", np.array([2, 0.3])),
        Entry("dear", "network", np.array([9, 0.31])),
    ]
    practice = Entry("practice", "lottery", np.zeros(2))
    choice = Chooser(GOALS, Scored(), None, effects_vary=True).choose(entries, practice, True)
    assert (choice.recommended, choice.baseline) == (entries[winner], practice)


def test_the_pilot_has_the_textbook_size():
    # Half a standard deviation takes 64 rows an arm, by the t test.
    assert pilot_rows(0.5, np.tile([1.0, -1.0], 5000), np.arange(10_000)) == 128


@pytest.mark.parametrize("groups", [4, 8, 20])
def test_a_pilot_sized_from_a_few_groups_has_its_power(groups):
    rng, group, found = np.random.default_rng(groups), np.repeat(np.arange(groups), 50), []
    for _ in range(150):
        observed = rng.standard_normal(groups)[group] + rng.standard_normal(len(group))
        arm = round(pilot_rows(1.5, observed, group) / 100)
        means = rng.normal(0, np.sqrt(1.02), (2, 10, arm))
        found.append(stats.ttest_ind(means[0] + 1.5, means[1], axis=1).pvalue < 0.05)
    assert 0.76 <= np.mean(found) <= 0.9


@pytest.mark.parametrize(
    ("share", "draw"),
    [(0.02, lambda rng: 1.0 * (rng.random(5000) < 0.005)), (0.1, lambda rng: rng.lognormal(0, 2, 1000))],
)
def test_intervals_hold_with_rare_events_and_heavy_tails_in_a_small_arm(share, draw):
    gains = []
    for rng in map(np.random.default_rng, range(300)):
        outcome = draw(rng)
        taken = 1.0 * (rng.random(len(outcome)) < share)
        rows = held_out(
            two_arms(np.full(len(taken), share)), taken, outcome, lambda a, y=outcome: 0 * a + y.mean()
        )
        gains.append(gain_of(rows, np.ones(len(taken))))
    assert covers(gains, 0) >= 0.95


def test_a_policy_gains_exactly_nothing_over_itself():
    rng = np.random.default_rng(0)
    rows = held_out(
        two_arms(np.full(900, 0.5)), rng.integers(2, size=900) * 1.0, rng.random(900), np.zeros_like
    )
    (own,) = rows.value(np.ones((1, 1, 900)), np.zeros((1, 900)))
    assert rows.gains(own, blend([own, own], np.array([0.3, 0.7 + 2e-10]))) == [Gain(value=0, low=0, high=0)]


@pytest.mark.parametrize(("claimed", "rows", "believed"), [(1, 50, False), (5, 50, True), (1, 500, True)])
def test_a_few_rows_cannot_show_ten_times_the_predicted_gain(claimed, rows, believed):
    assert credible(Gain(value=10, low=2, high=18), claimed, rows, GOALS.objectives[0]) == believed


def test_a_cause_of_the_stated_strength_biases_by_the_whole_gain():
    """Against the omitted-variable formula for a regression on a balanced 0/1 action."""
    taken, residuals = np.arange(1000) % 2, np.tile([2.0, 2.0, -2.0, -2.0], 250)
    arms = [AipwScores(np.zeros((1, 1000)), 2.0 * (taken == arm)) for arm in (1, 0)]
    share = sensitivity(Gain(value=1, low=0.5, high=1.5), residuals, *arms).to_erase_gain
    assert np.sqrt(share * share / (1 - share)) * residuals.std() / taken.std() == pytest.approx(1)


def test_whole_amounts_with_logged_chances_are_matched_exactly():
    rng, count = np.random.default_rng(0), 4000
    steps = Action(name="a", kind="integer", low=0, high=39, span=(0, 39))
    taken = np.where(rng.random(count) < 0.3, rng.integers(40, size=count), 10).astype(float)
    logged = 0.3 / 40 + 0.7 * (taken == 10)
    outcome = 5.0 * (taken == 10) + rng.standard_normal(count)  # a spike, which a kernel would blur
    propensities = Propensities(ActionSpace(actions=(steps,)), (), np.full((1, count), taken.mean()), [])
    rows = held_out(propensities, taken, outcome, lambda actions: np.zeros_like(actions), logged)
    gain = gain_of(rows, np.full(count, 10.0))
    assert gain.low < 5 * 0.3 * 39 / 40 < gain.high < gain.low + 0.25
