import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from evopolicy import InputError
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.runs.record import pack, unpack
from evopolicy.tasks.coding import Coding, Space

LEAVES = [
    lambda: spaces.Box(-0.1, 0.3, (2, 2)),
    lambda: spaces.Box(-0.1, 0.3, (), np.float64),
    lambda: spaces.Box(0, np.inf, (2,)),
    lambda: spaces.Box(-3, 5, (2,), np.int64),
    lambda: spaces.Discrete(4, start=-1),
    lambda: spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, 1], [2, 3]]),
    lambda: spaces.MultiBinary([2, 3]),
]
any_space = st.recursive(
    st.sampled_from(LEAVES).map(lambda make: make()),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@given(any_space, any_space, st.sampled_from([GraphGenome, DenseGenome]))
def test_a_saved_policy_acts_within_any_action_space(observations, actions, kind):
    coding = Coding.of(Space.of(observations), Space.of(actions))
    genome = kind(inputs=coding.inputs, outputs=coding.outputs)
    policies = TaskPolicies(
        genome=genome, population=genome.create(1, np.random.default_rng(0)), coding=coding
    )
    saved, original = unpack(TaskPolicies, *pack(policies)).policy(0), policies.policy(0)
    observations.seed(0)
    for _ in range(3):
        observation = observations.sample()
        assert saved.act(observation) in actions
        assert spaces.flatten(actions, saved.act(observation)).tolist() == (
            spaces.flatten(actions, original.act(observation)).tolist()
        )


@given(any_space)
def test_features_are_gymnasiums_own_flattening(space):
    space.seed(0)
    sample = space.sample()
    np.testing.assert_allclose(Space.of(space).features(sample), spaces.flatten(space, sample))
    assert Space.of(space).width == spaces.flatdim(space)


def passing_through(actions):
    """A policy whose outputs are its inputs."""
    size = Space.of(actions).width
    genome = GraphGenome(inputs=size, outputs=size)
    network = genome.reweighted(genome.create(1, np.random.default_rng(0)), np.eye(size).reshape(1, -1))
    return TaskPolicy(genome, network, Coding.of(Space.of(spaces.Box(-9, 9, (size,))), Space.of(actions)))


@pytest.mark.parametrize(
    ("actions", "outputs", "expected"),
    [
        (spaces.Box(2, 6, (4,)), [-1, 0, 0.5, 7], [2, 4, 5, 6]),
        (spaces.Box(0, 10, (2,), np.int32), [0.13, -0.15], [6, 4]),
        (spaces.Box(-np.inf, np.inf, (3,)), [-7.5, 2, np.nan], [-7.5, 2, 0]),
        (spaces.Discrete(3, start=5), [0, 2, 2], 6),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 3, 2, 1], [1, 0]),
        (spaces.MultiBinary(3), [0.1, 0, -1], [1, 0, 0]),
    ],
)
def test_outputs_become_actions(actions, outputs, expected):
    policy = passing_through(actions)
    assert np.array_equal(policy.act(outputs), expected)
    assert policy.act_on_rows([outputs]).tolist() == [np.ravel(expected).tolist()]


@pytest.mark.parametrize(("shape", "width"), [((64, 96, 3), 256), ((64, 96), 256), ((4, 64, 96), 1024)])
def test_images_are_scaled_down(shape, width):
    image = np.zeros(shape, np.uint8)
    (image if len(shape) == 3 and shape[0] != 4 else image.reshape(-1, 64, 96)[0])[:4, :3] = 200
    space = Space.of(spaces.Box(0, 255, shape, np.uint8))
    assert space.features(image).tolist() == [100] + [0] * (width - 1)
    assert space.width == width


def test_normalising_keeps_a_nearby_zero_and_removes_a_far_offset():
    seen = [[-2, 990, 0, 5], [4, 1010, 0, 5]]
    coding = Coding.of(Space.of(spaces.Box(-np.inf, np.inf, (4,))), Space.of(spaces.Discrete(2)), seen)
    np.testing.assert_allclose(coding.scaling, [[0, 1 / 4], [1000, 1 / 10], [0, 1], [0, 1 / 5]])


def test_a_rare_value_does_not_set_the_scale_of_a_number():
    seen, two = np.eye(100)[:, :1], Space.of(spaces.Discrete(2))  # its root mean square is 0.1
    assert Coding.of(Space.of(spaces.Box(0, 1, (1,))), two, seen).scaling.tolist() == [[0, 5]]
    assert Coding.of(Space.of(spaces.MultiBinary(1)), two, seen).scaling.tolist() == [[0, 1]]


def test_what_does_not_fit_is_refused():
    with pytest.raises(InputError, match="not supported"):
        Space.of(spaces.Text(5))
    with pytest.raises(InputError, match=r"shape \(3,\), but has \(1,\)"):
        passing_through(spaces.Discrete(3)).act([1.0])
