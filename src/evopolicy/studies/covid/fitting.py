"""`covid fit`: train a predictor, evolve prescriptors with and without the experts, and compare the fronts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from os import PathLike
from time import perf_counter
from typing import Any

import numpy as np

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.experts.metrics import ancestry, compare_fronts, contributions, dominates
from evopolicy.judges.rollout import deciding, following, roll_out
from evopolicy.policies.schedules import describe_schedules
from evopolicy.progress import step
from evopolicy.runs.driver import resumable
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of
from evopolicy.search.nsga2 import Nsga2, Rhea
from evopolicy.search.parts import Population
from evopolicy.studies.columns import as_tables, label_of
from evopolicy.studies.covid.course import GENOME, Epidemics
from evopolicy.studies.covid.experts import GREEDY, Experts, stand_ins
from evopolicy.studies.covid.history import (
    HORIZON,
    MAXIMA,
    NAMES,
    SPACE,
    Outcome,
    Timeline,
    as_date,
    last_days,
    stringency,
)
from evopolicy.studies.covid.lstm import worst_hit
from evopolicy.studies.covid.models import PRESETS, check_training, fit_model
from evopolicy.studies.covid.oxford import (
    positions_of,
    read_costs,
    read_history,
    read_prescriptions,
)
from evopolicy.studies.covid.run import CAVEAT, CovidRun, CovidStudy
from evopolicy.studies.searching import GENERATIONS, Effort, Front, evolve
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table
from evopolicy.threads import reproducible_threads

PLACES = 128  # those with most cases, which the search is run on
MOST_EXPERTS, MOST_POLICIES = 300, 100
_POPULATIONS = {"default": 128, "paper": 200}
_NO_EFFECT = 1.05  # below this ratio of no measures to all, the model has found no effect


@resumable("covid fit", files=("data", "populations", "costs", "expert"))
@decodes
def fit(
    data: Table,
    *,
    populations: Table | Sequence[Table],
    until: str | date | None = None,
    out: str | PathLike[str] | None = None,
    window: int | None = None,
    outcome: str = "cases",
    preset: str = "default",
    costs: Table | None = None,
    expert: Table | Sequence[Table] | None = None,
    population: int | None = None,
    generations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> CovidRun:
    """Train on the days up to and including `until`, and evolve prescriptors for the 90 days after it.

    `costs` and each `expert` are in the contest's formats. Bad input raises InputError.
    """
    kind, last = check_training(outcome, window), None if until is None else as_date("--until", until)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    check_range("--seconds", seconds, 0.002, 10**9)
    generations = GENERATIONS if generations is None and seconds is None else generations
    # There are two searches: with the experts, and without them for comparison.
    size = _POPULATIONS[preset] if population is None else population
    effort = Effort(size, generations, seconds and seconds / 2, seed)
    started = perf_counter()

    with reproducible_threads(threads):
        with step("Reading the table"):
            history = read_history(data, populations)
        if last and not 0 <= history.day_of(last) < history.days:
            raise InputError(
                f"--until is {last}, but the data run from {history.first} to {history.last}. "
                "Choose a day between them."
            )
        known = history.before(history.day_of(last) + 1 if last else history.days)
        prices = _random_costs(known) if costs is None else read_costs(costs, known.places, partial=True)
        chosen = worst_hit(known) if preset == "paper" else _most_active(known, kind)
        plans = _expert_plans(as_tables(expert), known.take(chosen))
        with step("Training the predictor"):
            model = fit_model(known, preset, kind, window, np.random.default_rng(seed))
        # The real schedules of the days planned for or, where the table ends sooner, its last ones.
        real = last_days(history.levels[: known.days + HORIZON], HORIZON)[:, :, chosen]
        course = Epidemics(model, known.take(chosen), prices[:, chosen])
        front, findings = evolve_prescriptors(course, plans, real, effort, preset == "paper")

    effect = findings["effect"]
    note = f"The model found next to no effect of interventions on {kind}, so its prescriptions mean little."
    findings |= {
        "caveat": CAVEAT,
        "warnings": [] if effect["none"] > _NO_EFFECT * effect["all"] else [note],
        "outcome": kind,
        "preset": preset,
        "until": str(known.last),
        "window": window,
        "seed": seed,
        "places": course.history.names,
        "costs": "random" if costs is None else "given",
        "real_schedules_from": str(history.date_of(min(known.days, history.days - HORIZON))),
        "seconds": perf_counter() - started,
    }
    study = CovidStudy(history=history, known=known.days, model=model, costs=prices, front=front)
    return CovidRun.finished(study, findings)


def _random_costs(history: Timeline) -> Array:
    """(interventions, places) uniform draws that add up to 12 in each place, as the contest's did."""
    draws = np.random.default_rng(0).random((len(NAMES), len(history.places)))
    return (draws * len(NAMES) / draws.sum(axis=0)).astype(np.float32)


def _most_active(history: Timeline, outcome: Outcome) -> Array:
    return np.sort(np.argsort(-history.recent(outcome, 28).sum(axis=0), kind="stable")[:PLACES])


def _expert_plans(tables: Sequence[Table], history: Timeline) -> dict[str, Array]:
    """Each index of each file as a schedule: from the day after `history` if it has that day, else from its first."""
    plans, start = {}, history.date_of(history.days)
    for number, table in enumerate(tables):
        for index, rows in read_prescriptions(table).items():
            if (positions_of(rows.places, history.places) < 0).all():
                raise InputError(
                    f"{rows.what} prescribes for none of the places searched, such as {history.names[0]}."
                )
            first, last = rows.span
            name = f"{label_of(table, f'table {number + 1}')} #{index}"
            plans[name] = rows.levels_after(history, HORIZON, start if first <= start <= last else first)
        if len(plans) > MOST_EXPERTS:
            raise InputError(f"The files hold more than {MOST_EXPERTS} experts. Give fewer.")
    return plans


def _steady_counts(course: Epidemics) -> Array:
    """Mean daily counts per 100,000 under no intervention, under all, and under each alone at its highest."""
    steady = np.vstack([np.zeros(len(NAMES)), MAXIMA, np.diag(MAXIMA)])
    plans = np.broadcast_to(steady[:, None, :, None], (len(steady), course.steps, *course.costs.shape))
    return course.judge.of_actor(following(plans), len(plans))[:, 0].mean(axis=1)


def evolve_prescriptors(
    course: Epidemics, plans: Mapping[str, Array], real: Array, effort: Effort, paper: bool
) -> tuple[Population, dict[str, Any]]:
    """RHEA's front, least stringent first, and the findings. `real` is a schedule (days, interventions, places)."""
    rng, judge, steady = np.random.default_rng(effort.seed), course.judge, _steady_counts(course)
    averted = 1 - steady[2:] / steady[0] if steady[0] else np.zeros(len(NAMES))
    genome = GENOME.model_copy(update={"operators": "paper" if paper else "default"})
    strategy = Nsga2(genome, effort.population, 0.2 if paper else 1.0, mate_nearby=not paper, patience=None)
    with step("Distilling the experts"):
        experts = Experts(stand_ins(averted), plans)
        theirs = roll_out(course, experts.act, len(experts.names))
        distilled, names = experts.distil(theirs, rng), experts.names
    randoms = max(effort.population - len(names), 1)
    founders = genome.join([distilled, genome.create(randoms, rng)])
    rhea = evolve("RHEA", Rhea(strategy, np.arange(len(names))), judge, founders, effort, MOST_POLICIES)
    if rhea.ending["stopped"] == "interrupted":  # the comparison still needs an equal budget
        effort = replace(effort, generations=rhea.ending["generations"])
    founders = genome.create(effort.population, rng)
    alone = evolve("Evolution alone", strategy, judge, founders, effort, MOST_POLICIES)

    def schedules_of(front: Front) -> Array:
        return roll_out(course, deciding(SPACE, front.population), len(front.ids)).actions.astype(np.uint8)

    by_expert, by_imitator = course.judged(theirs).mean(axis=2), judge.score(distilled, rng).objectives
    points = {
        "experts": by_expert[front_of(by_expert, np.zeros(len(names)))],
        "distilled experts": by_imitator[front_of(by_imitator, np.zeros(len(names)))],
        "evolution alone": alone.objectives,
        "RHEA": rhea.objectives,
        "real schedules": judge.of_actor(following(real[None]), 1).mean(axis=2),
    }
    schedules = {
        "experts": theirs.actions,
        "evolution alone": schedules_of(alone),
        "RHEA": schedules_of(rhea),
        "real schedules": real[None],
    }
    # In units of the reference, so that a hypervolume is a share of what could be gained.
    reference = np.maximum([steady[0], (MAXIMA @ course.costs).mean()], 1e-9)
    today = stringency(course.history.levels[-1:], course.costs) / reference[1]
    scaled = {name: front / reference for name, front in points.items()}
    metrics = compare_fronts(scaled, scaled["experts"], np.ones(2), today)
    shares = contributions(ancestry(rhea.lineage, [*names, *["random"] * randoms], rhea.ids))
    greedy, usage = by_expert[: len(GREEDY)], schedules["RHEA"].mean(axis=(1, 3)) / MAXIMA
    return rhea.population, {
        "effect": {"none": float(steady[0]), "all": float(steady[1])},
        "interventions": [
            {"name": name, "averted": float(share), "use": float(use)}
            for name, share, use in zip(NAMES, averted, usage.mean(axis=0), strict=True)
        ],
        "policies": [
            {"id": f"p{index:02}", "predicted": _point(point), "use": use.round(3).tolist()}
            for index, (point, use) in enumerate(zip(rhea.objectives, usage.astype(float), strict=True))
        ],
        "methods": {
            name: {"points": list(map(_point, front)), **metrics[name].model_dump()}
            for name, front in points.items()
        },
        "schedules": {
            name: {measure: float(values.mean()) for measure, values in describe_schedules(levels).items()}
            for name, levels in schedules.items()
        },
        "experts": [
            {
                "name": name,
                "stand_in": name in experts.rules,
                "predicted": _point(original),
                "distilled": _point(copy),
                "contribution": shares.get(name, 0.0),
            }
            for name, original, copy in zip(names, by_expert, by_imitator, strict=True)
        ],
        "greedy_dominated": int(dominates(rhea.objectives, greedy).any(axis=0).sum()),
        **rhea.ending | ({"stopped": "interrupted"} if alone.ending["stopped"] == "interrupted" else {}),
    }


def _point(objectives: Array) -> dict[str, float]:
    return {"daily": float(objectives[0]), "stringency": float(objectives[1])}
