"""Steps and individuals a second on the double pole: `python -m benchmarks.tasks.speed steps|breeding`."""

import argparse
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import evopolicy
from benchmarks.tables.common import print_table, silence, timed
from benchmarks.tasks import peers
from evopolicy.control.options import Options
from evopolicy.search.alf import Alf
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.parts import Scores

SIZE, GENERATIONS, PEER_GENERATIONS, STEPS, SEEDS = 1000, 200, 8, 1000, range(10)
BREEDING_GENERATIONS = 30


@dataclass
class Tally:
    """Counts a peer's episodes, and the time inside them."""

    balance: Callable[[peers.Act, int], int]
    episodes: int = 0
    steps: int = 0
    seconds: float = 0.0

    def __call__(self, act: peers.Act) -> float:
        started = time.perf_counter()
        steps = self.balance(act, STEPS)
        self.seconds += time.perf_counter() - started
        self.episodes, self.steps = self.episodes + 1, self.steps + steps
        return float(steps)


def run_neat(fitness: Callable[[Any, Any], float], generations: int, seed: int) -> float:
    def judge(genomes: Any, config: Any) -> None:
        for _, genome in genomes:
            genome.fitness = fitness(genome, config)

    population = peers.neat_population(3, 1, SIZE, True, seed)
    return timed(lambda: population.run(judge, generations))[0]


def neat_steps(tally: Tally, seed: int) -> float:
    return run_neat(lambda *genome: tally(peers.neat_network(*genome).activate), PEER_GENERATIONS, seed)


def radiate_steps(tally: Tally, seed: int) -> float:
    def fitness(graph: Any) -> float:
        graph.reset()
        return tally(partial(graph.eval, unchecked=True))

    return timed(peers.radiate_engine(fitness, SIZE, PEER_GENERATIONS, seed).run)[0]


def steps() -> Iterator[dict[str, Any]]:
    job = {"population": SIZE, "fixed_population": True, "generations": GENERATIONS, "steps": STEPS}
    evopolicy.evolve("dpnv", generations=2)
    ours = []
    for name, threads in (("evopolicy", None), ("evopolicy, one thread", 1)):
        runs = [evopolicy.evolve("dpnv", **job, seed=seed, threads=threads).summary for seed in SEEDS]
        ours.append(median(run["steps"] / run["seconds"] for run in runs))
        length = median(run["steps"] / run["episodes"] for run in runs)
        yield _row(name, GENERATIONS, length, ours[-1], ours[0] / ours[-1], "")
    for peer, run_peer in (("neat-python", neat_steps), ("radiate", radiate_steps)):
        for physics, balance in (
            ("Python", peers.balance_in_python),
            ("our compiled", peers.balance_compiled),
        ):
            tallies = [Tally(balance) for _ in SEEDS]
            seconds = [run_peer(tally, seed) for seed, tally in zip(SEEDS, tallies, strict=True)]
            rate = median(tally.steps / spent for tally, spent in zip(tallies, seconds, strict=True))
            # What the peer would reach with episodes so long that breeding cost nothing, core against core.
            ceiling = median(tally.steps / tally.seconds for tally in tallies)
            length = median(tally.steps / tally.episodes for tally in tallies)
            name = f"{peer}, {physics} physics"
            yield _row(name, PEER_GENERATIONS, length, rate, ours[0] / rate, f"{ours[1] / ceiling:.0f}")


def _row(name: str, generations: int, length: float, rate: float, ratio: float, least: str) -> dict[str, Any]:
    return {
        "": name,
        "Generations": generations,
        "Mean episode": f"{length:.0f}",
        "M steps/s": rate / 1e6,
        "evopolicy is faster by": f"{ratio:.1f}",
        "One core, peer's breeding free": least,
    }


class Dice:
    def score(self, population: Any, rng: np.random.Generator) -> Scores:
        count = len(population["starts"]) - 1
        return Scores(objectives=-rng.random((count, 1)), violation=np.zeros(count))


def our_breeding(preset: str, seed: int) -> tuple[float, int]:
    options = Options(preset=preset, population=SIZE, fixed_population=True)
    genome = options.genome(3, 1, memory=True)
    strategy = Alf(genome, options.settings(genome, memory=True))
    strategy.load_kernels()
    with threadpool_limits(1, "blas"):
        search = run_search(
            strategy, Dice(), Search(state=strategy.start(seed), seed=seed), Budget(BREEDING_GENERATIONS)
        )
    return search.seconds, search.evaluations


def radiate_breeding(seed: int) -> tuple[float, int]:
    judged: list[None] = []
    engine = peers.radiate_engine(
        lambda _: judged.append(None) or random.random(), SIZE, BREEDING_GENERATIONS, seed
    )
    return timed(engine.run)[0], len(judged)


def neat_breeding(seed: int) -> tuple[float, int]:
    return run_neat(lambda *_: random.random(), PEER_GENERATIONS, seed), SIZE * PEER_GENERATIONS


def breeding() -> Iterator[dict[str, Any]]:
    """Whole generations under random fitness, so that only breeding and speciation take time.

    radiate carries about half of a generation over without judging it again, so it has two rates.
    """
    theirs = [radiate_breeding(seed) for seed in SEEDS]
    contenders = {
        "radiate, individuals that it has judged": theirs,
        "radiate, with those carried over": [(seconds, SIZE * BREEDING_GENERATIONS) for seconds, _ in theirs],
        "evopolicy": [our_breeding("default", seed) for seed in SEEDS],
        "evopolicy, --preset paper": [our_breeding("paper", seed) for seed in SEEDS],
        "neat-python": [neat_breeding(seed) for seed in SEEDS],
    }
    rates = [median(count / seconds for seconds, count in runs) for runs in contenders.values()]
    for name, rate in zip(contenders, rates, strict=True):
        ratios = {"Times the first": f"{rate / rates[0]:.2f}", "Times the second": f"{rate / rates[1]:.2f}"}
        yield {"": name, "Individuals/s": f"{rate:,.0f}", **ratios}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("steps", "breeding"))
    silence()
    print_table({"steps": steps, "breeding": breeding}[parser.parse_args().part]())
