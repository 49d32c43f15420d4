"""Evolving land-use prescriptors, and comparing them on the test years with the heuristics and the optimum."""

from typing import Any

import numpy as np

from evopolicy.experts.distillation import distil
from evopolicy.genomes.dense import layers
from evopolicy.progress import step
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, hypervolume
from evopolicy.search.nsga2 import Nsga2
from evopolicy.search.parts import Population
from evopolicy.studies.landuse.emissions import Bookkeeper
from evopolicy.studies.landuse.moves import SPACE, Landscape
from evopolicy.studies.searching import Effort, evolve
from evopolicy.threads import map_threads

_TRAINING_ROWS, _SEARCH_ROWS, _TEST_ROWS = 16_384, 8192, 20_000
_BUDGETS = 101
# By the number of objectives:
_TEACHERS, _OPTIMA, _MOST_POLICIES = {2: 48, 3: 96}, {2: 600, 3: 3000}, {2: 200, 3: 400}


def evolve_prescriptors(
    model: Bookkeeper, contexts: Array, crop_change: bool, effort: Effort
) -> tuple[Population, dict[str, Any]]:
    """A front, least change first, and how its search ended. It starts from imitators of each cell's optimum."""
    rng = np.random.default_rng(effort.seed)
    with step("Seeding the first population"):
        landscape = Landscape(model, contexts[:, :_TRAINING_ROWS], crop_change)
        teachers = np.array(
            [
                landscape.best_actions(*prices)
                for prices in landscape.prices(_TEACHERS[len(landscape.objectives)])
            ]
        )
        movable = landscape.shares.sum(axis=0) / landscape.land
        imitators = distil(
            landscape.genome,
            SPACE,
            landscape.features,
            teachers,
            rng,
            counts=movable.astype(float) + 1e-6,
        )
        # Far enough below -1 that no mutation is needed to keep it from moving land.
        idle = landscape.genome.constant(np.full((1, SPACE.outputs), -2.0), layers(imitators)[0][0])
    judge = Landscape(model, contexts[:, -_SEARCH_ROWS:], crop_change)
    strategy, founders = (
        Nsga2(judge.genome, effort.population, patience=None),
        judge.genome.join([idle, imitators]),
    )
    front = evolve("Evolving", strategy, judge, founders, effort, _MOST_POLICIES[len(judge.objectives)])
    return front.population, front.ending


def compare(model: Bookkeeper, contexts: Array, crop_change: bool, front: Population) -> dict[str, Any]:
    """The summary's policies and methods.

    As published, a hypervolume is a share of the box between no change and turning all movable land to forest.
    """
    land, budgets = Landscape(model, contexts[:, :_TEST_ROWS], crop_change), np.linspace(0, 1, _BUDGETS)
    prices = land.prices(_OPTIMA[len(land.objectives)])
    points = {
        "evolved": land.score(front).objectives,
        "Even": np.array([land.means(land.even(budget)) for budget in budgets]),
        "Perfect": np.array([land.means(land.perfect(budget, model.coefficients)) for budget in budgets]),
        "per-cell optimum": np.array(map_threads(lambda own: land.means(land.optimum(*own)), prices)),
    }
    idle, whole = points["Perfect"][[0, -1]]
    reference = np.append(idle[0], whole[1:])
    box = np.abs(whole - idle).prod() or 1.0
    volumes = {name: hypervolume(own, reference) / box for name, own in points.items()}
    return {
        "objectives": list(land.objectives),
        "policies": [
            {"id": f"p{index:03}", "predicted": dict(zip(land.objectives, own, strict=True))}
            for index, own in enumerate(points["evolved"].tolist())
        ],
        "methods": {
            name: {
                "hypervolume": volumes[name],
                "share": volumes[name] / (volumes["per-cell optimum"] or 1.0),
            }
            | {"points": own[front_of(own, np.zeros(len(own)))].round(5).tolist()}
            for name, own in points.items()
        },
    }
