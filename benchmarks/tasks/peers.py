"""neat-python and radiate, set up as their own examples do, and the double pole as their users would write it."""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import neat
import radiate

from evopolicy.tasks.builtin import builtin_task
from evopolicy.tasks.compiler import ACTION, ENDED, RESET, STEP, compile_task

Act = Callable[[list[float]], Sequence[float]]
_PHYSICS = compile_task(builtin_task("dpnv"))


def _slope(at: Sequence[float], force: float) -> tuple[float, ...]:
    sin1, cos1, sin2, cos2 = math.sin(at[2]), math.cos(at[2]), math.sin(at[4]), math.cos(at[4])
    pull1, pull2 = 4e-5 * at[3] - 9.8 * sin1, 4e-3 * at[5] - 9.8 * sin2
    force += (
        0.05 * at[3] ** 2 * sin1 + 0.075 * cos1 * pull1 + 0.0005 * at[5] ** 2 * sin2 + 0.0075 * cos2 * pull2
    )
    push = force / (1.11 - 0.075 * cos1 * cos1 - 0.0075 * cos2 * cos2)
    return at[1], push, at[3], -1.5 * (push * cos1 + pull1), at[5], -15 * (push * cos2 + pull2)


def balance_in_python(act: Act, limit: int) -> int:
    """The steps played, the failing one included."""
    state = [0.0, 0.0, math.radians(4.5), 0.0, 0.0, 0.0]
    for step in range(1, limit + 1):
        force = 10 * min(max(act([state[0] / 4.8, state[2] / 0.52, state[4] / 0.52])[0], -1), 1)
        for _ in range(2):
            k1 = _slope(state, force)
            k2 = _slope([x + 0.005 * k for x, k in zip(state, k1)], force)  # noqa: B905
            k3 = _slope([x + 0.005 * k for x, k in zip(state, k2)], force)  # noqa: B905
            k4 = _slope([x + 0.01 * k for x, k in zip(state, k3)], force)  # noqa: B905
            state = [x + (a + 2 * (b + c) + d) / 600 for x, a, b, c, d in zip(state, k1, k2, k3, k4)]  # noqa: B905
        if not (abs(state[0]) <= 2.4 and abs(state[2]) <= math.pi / 5 and abs(state[4]) <= math.pi / 5):
            return step
    return limit


def balance_compiled(act: Act, limit: int) -> int:
    """The same on evopolicy's compiled physics, with no wrapper in between."""
    block = _PHYSICS.new_block()
    flat, lane, advance = block.ravel(), block[:, 0], _PHYSICS.advance
    observation = lane[_PHYSICS.observation_row : _PHYSICS.state_row]
    advance(flat, 0, 1, RESET)
    for step in range(1, limit + 1):
        lane[ACTION] = act(observation.tolist())[0]
        advance(flat, 0, 1, STEP)
        if lane[ENDED]:
            return step
    return limit


def neat_population(
    inputs: int, outputs: int, size: int, recurrent: bool, seed: int, connected: bool = True
) -> Any:
    """With the rates of neat-python's lunar lander example. The caller decides when to stop."""

    def number(
        name: str, mean: float, sd: float, rate: float, power: float, replace: float
    ) -> dict[str, Any]:
        values = {
            "init_mean": mean,
            "init_stdev": sd,
            "init_type": "gaussian",
            "max_value": 30,
            "min_value": -30,
        }
        values |= {"mutate_rate": rate, "mutate_power": power, "replace_rate": replace}
        return {f"{name}_{key}": value for key, value in values.items()}

    def fixed(name: str, value: str) -> dict[str, Any]:
        return {f"{name}_default": value, f"{name}_options": value, f"{name}_mutate_rate": 0}

    sections = {
        "NEAT": {"fitness_criterion": "max", "fitness_threshold": 0, "no_fitness_termination": True}
        | {"pop_size": size, "reset_on_extinction": True, "seed": seed},
        "DefaultGenome": {"num_inputs": inputs, "num_outputs": outputs, "num_hidden": 0}
        | {
            "feed_forward": not recurrent,
            "initial_connection": "full_direct" if connected else "partial_direct 0.5",
        }
        | {"compatibility_disjoint_coefficient": 1, "compatibility_weight_coefficient": 1}
        | {"conn_add_prob": 0.15, "conn_delete_prob": 0.1, "node_add_prob": 0.15, "node_delete_prob": 0.1}
        | {"enabled_default": True, "enabled_mutate_rate": 0.01}
        | {"enabled_rate_to_true_add": 0, "enabled_rate_to_false_add": 0}
        | {"single_structural_mutation": False, "structural_mutation_surer": "default"}
        | fixed("activation", "clamped")
        | fixed("aggregation", "sum")
        | number("bias", 0, 1, 0.8, 0.4, 0.02)
        | number("response", 1, 0, 0.1, 0.01, 0)
        | number("weight", 0, 1, 0.8, 0.4, 0.02),
        "DefaultSpeciesSet": {"compatibility_threshold": 3},
        "DefaultStagnation": {"species_fitness_func": "mean", "max_stagnation": 15, "species_elitism": 4},
        "DefaultReproduction": {"elitism": 2, "survival_threshold": 0.2, "min_species_size": 2},
    }
    lines = (
        f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in values.items())
        for name, values in sections.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "config").write_text("".join(lines))
        kinds = (neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation)
        return neat.Population(neat.Config(*kinds, str(path)))


def neat_network(genome: Any, config: Any) -> Any:
    kind = neat.nn.FeedForwardNetwork if config.genome_config.feed_forward else neat.nn.RecurrentNetwork
    return kind.create(genome, config)


def radiate_engine(fitness: Callable[[Any], float], size: int, generations: int, seed: int) -> Any:
    """Recurrent graphs with NEAT speciation. Its threads need a Python without the GIL, so it runs on one."""
    radiate.random.seed(seed)
    op = radiate.Op
    return (
        radiate.Engine.graph(
            (3, 1), vertex=[op.tanh()], edge=op.weight(), output=op.tanh(), graph_type="recurrent"
        )
        .fitness(fitness)
        .size(size)
        .alter(radiate.Cross.graph(0.5, 0.5), radiate.Mutate.op(0.1, 0.05), radiate.Mutate.graph(0.1, 0.1))
        .diversity(radiate.Dist.neat(), 0.5, target=7)
        .limit(radiate.Limit.generations(generations))
    )
