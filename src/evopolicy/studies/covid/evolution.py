"""Evolving prescriptors with and without the experts, and comparing what each way finds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evopolicy.experts.metrics import ancestry, compare_fronts, contributions, dominates
from evopolicy.genomes.dense import DenseGenome
from evopolicy.judges.rollout import deciding, following, roll_out
from evopolicy.policies.schedules import describe_schedules
from evopolicy.progress import step
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of
from evopolicy.search.nsga2 import Nsga2, Rhea
from evopolicy.search.parts import Population
from evopolicy.studies.covid.course import GENOME, Epidemics
from evopolicy.studies.covid.experts import GREEDY, Experts, stand_ins
from evopolicy.studies.covid.interventions import HORIZON, MAXIMA, NAMES, SPACE, stringency
from evopolicy.studies.searching import Effort, Front, evolve

MOST_POLICIES = 100


@dataclass(frozen=True)
class Effects:
    """Daily counts per 100,000 under steady plans, averaged over places and days."""

    none: float
    all: float
    alone: Array  # (interventions,) with only that one, at its highest

    @property
    def averted(self) -> Array:
        return 1 - self.alone / self.none if self.none else np.zeros(len(NAMES))


def measure_effects(course: Epidemics) -> Effects:
    steady = np.vstack([np.zeros(len(NAMES)), MAXIMA, np.diag(MAXIMA)])
    plans = np.broadcast_to(steady[:, None, :, None], (len(steady), course.steps, *course.costs.shape))
    counts = course.judge.of_actor(following(plans), len(plans))[:, 0].mean(axis=1)
    return Effects(float(counts[0]), float(counts[1]), counts[2:])


def evolve_prescriptors(
    course: Epidemics, plans: Mapping[str, Array], real: Array, effort: Effort, paper: bool
) -> tuple[Population, dict[str, Any]]:
    """RHEA's front, least stringent first, and the findings. `real` is a schedule (days, interventions, places)."""
    rng, judge, effects = np.random.default_rng(effort.seed), course.judge, measure_effects(course)
    genome: DenseGenome = GENOME.model_copy(update={"operators": "paper" if paper else "default"})
    strategy = Nsga2(genome, effort.population, 0.2 if paper else 1.0, mate_nearby=not paper, patience=None)
    with step("Distilling the experts"):
        experts = Experts(stand_ins(effects.averted), plans)
        theirs = experts.roll_out(course)
        distilled, names = experts.distil(theirs, rng), experts.names
    strangers = max(effort.population - len(names), 1)
    founders = genome.join([distilled, genome.create(strangers, rng)])
    rhea = evolve("RHEA", Rhea(strategy, np.arange(len(names))), judge, founders, effort, MOST_POLICIES)
    if rhea.ending["stopped"] == "interrupted":  # the comparison still needs an equal budget
        effort = replace(effort, generations=rhea.ending["generations"])
    alone = evolve(
        "Evolution alone", strategy, judge, genome.create(effort.population, rng), effort, MOST_POLICIES
    )

    by_expert = course.objectives(theirs.actions.mean(axis=1), theirs.outcomes.mean(axis=1)).mean(axis=2)
    by_imitator = judge.score(distilled, rng).objectives
    best_experts = front_of(by_expert, np.zeros(len(by_expert)))
    points = {
        "experts": by_expert[best_experts],
        "distilled experts": by_imitator[front_of(by_imitator, np.zeros(len(names)))],
        "evolution alone": alone.objectives,
        "RHEA": rhea.objectives,
        "real schedules": judge.of_actor(following(real[None]), 1).mean(axis=2),
    }
    schedules = {
        "experts": theirs.actions,
        "evolution alone": _schedules_of(course, alone),
        "RHEA": _schedules_of(course, rhea),
        "real schedules": real[None],
    }
    # In units of the reference, so that a hypervolume is a share of what could be gained.
    reference = np.maximum([effects.none, (MAXIMA @ course.costs).mean()], 1e-9)
    today = stringency(course.history.levels[-1:], course.costs) / reference[1]
    scaled = {name: own / reference for name, own in points.items()}
    metrics = compare_fronts(scaled, scaled["experts"], np.ones(2), today)
    shares = contributions(ancestry(rhea.lineage, [*names, *["random"] * strangers], rhea.ids))
    greedy, usage = by_expert[: len(GREEDY)], schedules["RHEA"].mean(axis=(1, 3)) / MAXIMA
    return rhea.population, {
        "effect": {"none": effects.none, "all": effects.all},
        "interventions": [
            {"name": name, "averted": float(averted), "use": float(use)}
            for name, averted, use in zip(NAMES, effects.averted, usage.mean(axis=0), strict=True)
        ],
        "policies": [
            {"id": f"p{index:02}", "predicted": _point(point), "use": own.round(3).tolist()}
            for index, (point, own) in enumerate(zip(rhea.objectives, usage.astype(float), strict=True))
        ],
        "methods": {
            name: {"points": list(map(_point, own)), **metrics[name].model_dump()}
            for name, own in points.items()
        },
        "schedules": {
            name: {measure: float(values.mean()) for measure, values in describe_schedules(own).items()}
            for name, own in schedules.items()
        },
        "experts": [
            {
                "name": name,
                "stand_in": name in experts.rules,
                "predicted": _point(own),
                "distilled": _point(copy),
            }
            | {"contribution": shares.get(name, 0.0)}
            for name, own, copy in zip(names, by_expert, by_imitator, strict=True)
        ],
        "greedy_dominated": int(dominates(rhea.objectives, greedy).any(axis=0).sum()),
        **rhea.ending | ({"stopped": "interrupted"} if alone.ending["stopped"] == "interrupted" else {}),
    }


def _point(objectives: Array) -> dict[str, float]:
    return {"daily": float(objectives[0]), "stringency": float(objectives[1])}


def _schedules_of(course: Epidemics, front: Front) -> Array:
    return (
        roll_out(course, deciding(SPACE, front.population), len(front.ids))
        .actions[:, :HORIZON]
        .astype(np.uint8)
    )
